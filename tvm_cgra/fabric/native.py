"""Writing imperative TIR from Python and compiling it for this machine.

The simulator and the mapper's search are built with it when first used. TVMScript and TVM's
default pipeline would take several times as long, and the pipeline's simplifier must not see
arithmetic that is meant to wrap.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import tvm
from tvm import ir, tirx

from tvm_cgra.host.llvm import native_target
from tvm_cgra.ir.build import sequence

Expr = Any
"""A TIR expression, or a Python int that stands for one."""

_ALIGNMENT = 64
_ON_STACK = {"disable_lower_builtin": tirx.IntImm("bool", 1)}


def aligned_zeros(size: int) -> np.ndarray:
    """Zeroed bytes, aligned as TVM's compiled code assumes."""
    spacious = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -spacious.ctypes.data % _ALIGNMENT
    return spacious[start : start + size]


def new_record(layout: np.dtype) -> tuple[np.ndarray, Any]:
    """A zeroed record twice over: as the words that a kernel takes, and by field for Python."""
    raw = aligned_zeros(layout.itemsize)
    return raw.view(np.int32), raw.view(layout).reshape(())


def as_expr(value: Expr, dtype: str = "int32") -> ir.Expr:
    if isinstance(value, int):
        return tirx.IntImm(dtype, int(value))
    return value.asobject() if hasattr(value, "asobject") else value


def cast(dtype: str, value: Expr) -> Expr:
    value = as_expr(value, dtype)
    return value if str(value.ty.dtype) == dtype else tirx.Cast(dtype, value)


def all_of(*conditions: Expr) -> Expr:
    return reduce(tirx.And, map(as_expr, conditions))


def any_of(*conditions: Expr) -> Expr:
    return reduce(tirx.Or, map(as_expr, conditions))


def negation(condition: Expr) -> Expr:
    return tirx.Not(as_expr(condition))


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Evaluates both values and keeps one."""
    return tirx.Select(as_expr(condition), as_expr(if_true), as_expr(if_false))


class Array:
    """A row-major part of a flat buffer. Assigning to an element emits a store."""

    def __init__(
        self, kernel: Kernel, buffer: tirx.Var, start: Expr = 0, shape: tuple[int, ...] = (1,)
    ) -> None:
        self._kernel, self._buffer, self._start, self._shape = kernel, buffer, start, shape
        self._dtype = str(buffer.ty.dtype)

    def _position(self, index: Expr | tuple[Expr, ...]) -> ir.Expr:
        position = self._start
        for axis, part in enumerate(index if isinstance(index, tuple) else (index,)):
            position = position + part * math.prod(self._shape[axis + 1 :])
        return as_expr(position)

    def __getitem__(self, index: Expr | tuple[Expr, ...]) -> Expr:
        return tirx.BufferLoad(self._buffer, [self._position(index)])

    def __setitem__(self, index: Expr | tuple[Expr, ...], value: Expr) -> None:
        value = cast(self._dtype, value)
        self._kernel.emit(tirx.BufferStore(self._buffer, value, [self._position(index)]))

    def load_lanes(self, index: Expr | tuple[Expr, ...], lanes: int) -> Expr:
        return tirx.BufferLoad(self._buffer, [self._ramp(index, lanes)])

    def store_lanes(self, index: Expr | tuple[Expr, ...], lanes: int, value: Expr) -> None:
        value = cast(f"{self._dtype}x{lanes}", value)
        self._kernel.emit(tirx.BufferStore(self._buffer, value, [self._ramp(index, lanes)]))

    def _ramp(self, index: Expr | tuple[Expr, ...], lanes: int) -> ir.Expr:
        return tirx.Ramp(self._position(index), as_expr(1), as_expr(lanes))

    @property
    def value(self) -> Expr:
        """The first element, for arrays that stand for one variable."""
        return self[0]

    @value.setter
    def value(self, value: Expr) -> None:
        self[0] = value


class Record:
    """A parameter laid out as a numpy record of int32 and int64 fields.

    A scalar field reads as an expression and can be assigned; any other is an `Array`.
    """

    _fields: dict[str, tuple[Array, bool]]

    def __init__(self, kernel: Kernel, name: str, layout: np.dtype) -> None:
        words = kernel.buffer_parameter(name, "int32", layout.itemsize // 4)
        views = {4: words, 8: kernel.view(words, "int64")}
        fields = {}
        for field, (dtype, offset, *_) in (layout.fields or {}).items():
            size = dtype.base.itemsize
            array = Array(kernel, views[size], offset // size, dtype.shape or (1,))
            fields[field] = array, not dtype.shape
        vars(self).update(_fields=fields, _kernel=kernel, _layout=layout, _words=words)

    def zero(self, first: str, last: str) -> None:
        """Zero the fields from `first` to `last`."""
        fields = self._layout.fields
        start, end = fields[first][1], fields[last][1] + fields[last][0].itemsize
        address = tirx.address_of(Array(self._kernel, self._words)[start // 4])
        size = as_expr(end - start, "int64")
        self._kernel.emit(tirx.Evaluate(tirx.call_extern("handle", "memset", address, 0, size)))

    def __getattr__(self, field: str) -> Any:
        array, is_scalar = self._fields[field]
        return array.value if is_scalar else array

    def __setattr__(self, field: str, value: Expr) -> None:
        self._fields[field][0].value = value


class Kernel:
    """One function under construction. Statements go to the innermost open `with` block."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parameters: list[tirx.Var] = []
        self._blocks: list[list[tirx.Stmt]] = [[]]

    def emit(self, statement: tirx.Stmt) -> None:
        self._blocks[-1].append(statement)

    def scalar_parameter(self, name: str) -> Expr:
        self._parameters.append(tirx.Var(name, "int32"))
        return self._parameters[-1]

    def buffer_parameter(self, name: str, dtype: str, length: Expr) -> tirx.Var:
        self._parameters.append(tirx.decl_buffer((length,), dtype, name, layout=None))
        return self._parameters[-1]

    def view(self, buffer: tirx.Var, dtype: str) -> tirx.Var:
        """The bytes of `buffer` as elements of another type."""
        size = buffer.ty.shape[0] * np.dtype(str(buffer.ty.dtype)).itemsize
        length = tirx.truncdiv(size, np.dtype(dtype).itemsize)
        view = tirx.decl_buffer((length,), dtype, dtype, layout=None)
        self.emit(tirx.DeclBuffer(view, data=buffer.data))
        return view

    def let(self, value: Expr) -> Expr:
        """The value that an expression has now."""
        # Not a Bind, which TVM's code generator analyses slowly, and wrongly for vectors.
        value = as_expr(value)
        dtype = str(value.ty.dtype)
        # TVM allocates a bit for each lane of a truth value, but stores a byte.
        return cast(dtype, self.variable(cast(dtype.replace("bool", "int8"), value)).value)

    def variable(self, initial: Expr) -> Array:
        initial = as_expr(initial)
        buffer = tirx.decl_buffer((1,), initial.ty, "local", scope="local", layout=None)
        self.emit(tirx.AllocBuffer(buffer, annotations=_ON_STACK))
        variable = Array(self, buffer)
        variable.value = initial
        return variable

    @contextmanager
    def when(self, *conditions: Expr) -> Iterator[None]:
        """Runs the block if all the conditions hold. All of them are evaluated."""
        self._blocks.append([])
        yield
        self._close_block(lambda body: tirx.IfThenElse(all_of(*conditions), body, None))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The `else` of the `when` just before."""
        branch = self._blocks[-1].pop()
        self._blocks.append([])
        yield
        self._close_block(lambda body: tirx.IfThenElse(branch.condition, branch.then_case, body))

    @contextmanager
    def repeat_while(self, *conditions: Expr) -> Iterator[None]:
        self._blocks.append([])
        yield
        self._close_block(lambda body: tirx.While(all_of(*conditions), body))

    @contextmanager
    def loop(self, stop: Expr, start: Expr = 0) -> Iterator[Expr]:
        index = tirx.Var("index", "int32")
        first, count = as_expr(start), as_expr(stop - start)
        position = index + (first if isinstance(start, int) else self.let(first))
        self._blocks.append([])
        yield position
        serial = tirx.ForKind.SERIAL
        self._close_block(lambda body: tirx.For(index, as_expr(0), count, serial, body))

    def _close_block(self, wrap: Callable[[tirx.Stmt], tirx.Stmt]) -> None:
        body = sequence(self._blocks.pop())
        self.emit(wrap(body))

    def compile(self, result: Expr) -> Any:
        """The function, callable from Python and from TVM's `call_packed`."""
        self.emit(tirx.Return(as_expr(result)))
        function = tirx.PrimFunc(self._parameters, sequence(self._blocks[0]), ir.PrimType("int32"))
        module = tvm.IRModule({self._name: function.with_attr("global_symbol", self._name)})
        target = native_target(opt_level=1)
        for lower in (
            tirx.transform.BindTarget(target),
            tirx.transform.MakePackedAPI(),
            tirx.transform.LowerTVMBuiltin(),
        ):
            module = lower(module)
        return tvm.get_global_func("target.build.llvm")(module, target)[self._name]
