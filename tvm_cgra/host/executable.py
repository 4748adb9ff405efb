"""Running a function of any stage on this machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.host.arguments import (
    Arguments,
    Inputs,
    Outputs,
    allocate,
    bind_arguments,
    size_variables,
)
from tvm_cgra.host.blocks import lower_blocks
from tvm_cgra.host.buffers import with_params
from tvm_cgra.host.llvm import build_module, declare_at, lower_for_llvm
from tvm_cgra.host.llvm_forms import stack_bytes
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import cast, type_of
from tvm_cgra.ir.build import nothing, sequence
from tvm_cgra.ir.signature import parameters_of
from tvm_cgra.ir.visit import dtype_of, find_all, is_buffer, location_of

_STORES_WORTH_OPTIMISING = 100_000
"""For each statement: optimising one takes about as long as running it this often unoptimised."""
_ENTRY = "run"


class Executable:
    """A function compiled by LLVM with exact arithmetic. Subscripts are not checked."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self._func = func
        self._keys = [parameter.key for parameter in parameters_of(func)]
        self._sizes = size_variables(func)
        plain = lower_blocks(func)
        self._body, self._temporaries = _take_temporaries(plain.body, {*func.params, *self._sizes})
        params = [*plain.params, *self._temporaries]
        self._entry = take_one_table(
            lower_for_llvm(with_params(plain, params, self._body)), self._sizes
        )
        self._compiled: dict[int, Callable[[np.ndarray], None]] = {}

    def __call__(self, inputs: Inputs) -> Outputs:
        """Every buffer argument as the call left it, and the results. `inputs` is not changed."""
        arguments = bind_arguments(self._func, inputs)
        self.call(arguments)
        return arguments.outputs()

    def call(self, arguments: Arguments) -> None:
        """Run in place on `arguments.memory`."""
        ranges = Ranges(arguments.sizes)
        memory = [arguments.memory[key] for key in self._keys]
        memory += [_allocate_temporary(buffer, ranges) for buffer in self._temporaries]
        table = [arguments.sizes[var] for var in self._sizes]
        table += [block.ctypes.data for block in memory]
        opt_level = max([opt_level_for(self._body, arguments.sizes), *self._compiled])
        if opt_level not in self._compiled:
            self._compiled[opt_level] = build_module(self._entry, opt_level)[_ENTRY]
        self._compiled[opt_level](np.array([*table, 0], np.int64))


def run(func: tirx.PrimFunc, inputs: Inputs) -> Outputs:
    """Compile `func` and call it once."""
    return Executable(func)(inputs)


def opt_level_for(body: tirx.Stmt, sizes: Mapping[tirx.Var, int]) -> int:
    """The LLVM level at which compiling and then running a body without blocks is quickest."""
    # Any compilation costs as much as some statements do.
    statements = len(find_all(body, (tirx.BufferStore, tirx.For))) + 50
    return 2 if Ranges(sizes).work(body) > _STORES_WORTH_OPTIMISING * statements else 0


@room_for_nesting()
def _take_temporaries(body: tirx.Stmt, known: set[tirx.Var]) -> tuple[tirx.Stmt, list[tirx.Var]]:
    """Leave to numpy the large temporaries whose size is known before the call."""
    taken: dict[tirx.Var, None] = {}

    def take(allocation: tirx.AllocBuffer, _: Any) -> tirx.Stmt:
        buffer, layout = allocation.buffer, allocation.buffer.ty
        is_known = known.issuperset(find_all(layout.shape, tirx.Var)) and not layout.strides
        if stack_bytes(buffer) is not None or not is_known or not _is_arithmetic(layout.shape):
            return allocation
        taken[buffer] = None
        return nothing()

    rules = [(tirx.AllocBuffer, take), (tirx.BufferStore, lambda store, _: store)]
    return tvm_ffi.structural_mutate(body, rules), list(taken)


def _is_arithmetic(shape: Any) -> bool:
    """Whether `Ranges` can compute these extents from the scalars in them."""
    variables = find_all(shape, tirx.Var)
    if any(map(is_buffer, variables)):
        return False
    ranges = Ranges(dict.fromkeys(variables, 1))
    return not find_all(shape, tirx.Select) and None not in map(ranges.value, shape)


def _allocate_temporary(buffer: tirx.Var, ranges: Ranges) -> np.ndarray:
    count = 1
    for extent in buffer.ty.shape:
        count *= max(0, ranges.of(extent)[1])
    try:
        return allocate(f"the temporary {buffer.name}", count, np.dtype(type_of(buffer).carrier))
    except CgraError as error:
        raise CgraError(error.message, location_of(buffer)) from None


def take_one_table(func: tirx.PrimFunc, sizes: list[tirx.Var]) -> tirx.PrimFunc:
    """Pass the sizes, then the address of each parameter, in one array.

    TVM's checks of separate arguments take longer to compile than most kernels.
    """
    table = tirx.decl_buffer(
        [len(sizes) + len(func.params) + 1], "int64", "table", data_alignment=8, layout=None
    )
    scalars = [tirx.Bind(var, cast(dtype_of(var), table[slot])) for slot, var in enumerate(sizes)]
    buffers = []
    for slot, param in enumerate(func.params, len(sizes)):
        address = cast("uint64", table[slot])
        if is_buffer(param):
            buffers.append(declare_at(param, address))
        else:
            cell = tirx.decl_buffer([1], dtype_of(param), "cell", layout=None)
            scalars += [declare_at(cell, address), tirx.Bind(param, cell[0])]
    entry = tirx.PrimFunc([table], sequence([*scalars, *buffers, func.body]))
    # Every argument is a private copy.
    return entry.with_attr({"global_symbol": _ENTRY, "tirx.noalias": True})
