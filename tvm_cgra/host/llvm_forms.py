"""Rewriting exact arithmetic into the forms that TVM's LLVM code generator translates rightly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import ir, tirx

from tvm_cgra.host.buffers import HoistingRewriter, flat_index, flat_size
from tvm_cgra.host.scalars import (
    RING_OPERATIONS,
    apply,
    cast,
    literal,
    operator_of,
    shared,
    type_of,
)
from tvm_cgra.ir.build import loop, sequence
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, is_buffer

STACK_BYTES = 4096
"""Temporaries up to this size live on the stack, where LLVM can keep them in registers."""

# TVM would replace some of these with approximations, and lacks others.
_FROM_LIBM = frozenset(
    {"acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "copysign", "cos", "cosh"}
    | {"erf", "exp", "exp2", "fabs", "floor", "fma", "fmod", "hypot", "log", "log10", "log1p"}
    | {"log2", "nearbyint", "pow", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"}
)


def use_llvm_forms(func: tirx.PrimFunc, fast: bool) -> tirx.PrimFunc:
    """`func`, the output of `exact_arithmetic`, with flat buffers of unstated size."""
    return _Forms(fast)(func)


def stack_bytes(buffer: tirx.Var) -> int | None:
    """The size of a temporary that is small enough for the stack."""
    count = constant_of(flat_size(buffer))
    size = None if count is None else count * np.dtype(type_of(buffer).carrier).itemsize
    return size if size is not None and size <= STACK_BYTES else None


def _flat_buffer(like: tirx.Var, size: ir.Expr | int = 1) -> tirx.Var:
    return tirx.decl_buffer([size], dtype_of(like), like.name, layout=None)


def _allocation(buffer: tirx.Var) -> tirx.Stmt:
    on_stack = stack_bytes(buffer) is not None
    notes = {"disable_lower_builtin": literal("bool", 1)} if on_stack else {}
    return tirx.AllocBuffer(buffer, annotations=notes)


class _Forms(HoistingRewriter):
    def __init__(self, fast: bool) -> None:
        super().__init__()
        self._fast = fast

    def redeclare(self, var: tirx.Var) -> tirx.Var:
        return _flat_buffer(var) if is_buffer(var) else var

    def rules(self) -> list[tuple[Any, Callable[[Any, Any], Any]]]:
        return [
            (tirx.Var, lambda var, _: self.replacement(var)),
            (RING_OPERATIONS, self._ring_operation),
            (ir.TensorLoad, self.load),
            ((tirx.FloorDiv, tirx.FloorMod), _floor_division),
            (tirx.Let, self._let),
            (ir.Call, self._call),
            (tirx.Stmt, self._statement),
        ]

    def load(self, load: ir.TensorLoad, mutator: Any) -> ir.Expr:
        index = self._index(flat_index(load.source, load.indices), mutator)
        return tirx.BufferLoad(self.replacement(load.source), [index])

    def _index(self, expr: ir.Expr, mutator: Any) -> ir.Expr:
        """A subscript or a bound. TVM analyses these, and fails on most that wrap or divide."""
        index = mutator.mutate(expr)
        if _is_plain(index):
            return index
        var = tirx.Var("index", dtype_of(index))
        self.before.append(self._keep(var, index))
        return self.replacement(var)

    def _statement(self, stmt: tirx.Stmt, mutator: Any) -> tirx.Stmt:
        before, result = self.apart(self._rewritten, stmt, mutator)
        return sequence([*before, result]) if before else result

    def _rewritten(self, stmt: tirx.Stmt, mutator: Any) -> tirx.Stmt:
        match stmt:
            case tirx.BufferStore():
                index = self._index(flat_index(stmt.buffer, stmt.indices), mutator)
                value = mutator.mutate(stmt.value)
                return tirx.BufferStore(self.replacement(stmt.buffer), value, [index])
            case tirx.For():
                return self._loop(stmt, mutator)
            case tirx.SeqStmt():
                return sequence([mutator.mutate(part) for part in stmt.seq])
            case tirx.AttrStmt():
                return mutator.mutate(stmt.body)
            case tirx.AllocBuffer():
                return self._allocate(stmt.buffer, mutator)
            case tirx.Bind() if isinstance(stmt.var.ty, ir.PrimType):
                return self._keep(stmt.var, mutator.mutate(stmt.value))
            case tirx.While():
                before, condition = self.apart(mutator.mutate, stmt.condition)
                leave = tirx.IfThenElse(tirx.Not(condition), tirx.Evaluate(tirx.break_loop()), None)
                body = sequence([*before, leave, mutator.mutate(stmt.body)])
                return tirx.While(tirx.Not(literal("bool", 0)), body)
        return mutator.default_mutate(stmt)

    def _loop(self, node: tirx.For, mutator: Any) -> tirx.Stmt:
        first, extent = self._index(node.min, mutator), self._index(node.extent, mutator)
        kind, body = node.kind, mutator.mutate(node.body)
        has_scalars = kind == tirx.ForKind.VECTORIZED and find_all(body, tirx.AllocBuffer)
        if not self._fast or has_scalars or kind == tirx.ForKind.THREAD_BINDING:
            kind = tirx.ForKind.SERIAL
        step = None if node.step is None else mutator.mutate(node.step)
        return tirx.For(node.loop_var, first, extent, kind, body, step=step)

    def _allocate(self, buffer: tirx.Var, mutator: Any) -> tirx.Stmt:
        size = tirx.max(mutator.mutate(flat_size(buffer)), 1)
        flat = self._replacements[buffer] = _flat_buffer(buffer, size)
        if buffer.ty.storage_scope != "global" and buffer.ty.shape:
            return _allocation(flat)
        # A source that reads its temporary before writing it must still give one result.
        zero = literal(dtype_of(flat), 0)
        clear = loop("i", cast("int32", size), lambda i: tirx.BufferStore(flat, zero, [i]))
        return sequence([_allocation(flat), clear])

    def _keep(self, var: tirx.Var, value: ir.Expr) -> tirx.Stmt:
        """Hold a named value in memory: TVM would simplify a bound one, and fail where it wraps."""
        cell = _flat_buffer(var)
        self._replacements[var] = cell[0]
        self.before.append(_allocation(cell))
        return tirx.BufferStore(cell, value, [0])

    def _let(self, let: tirx.Let, mutator: Any) -> ir.Expr:
        self.before.append(self._keep(let.var, mutator.mutate(let.value)))
        return mutator.mutate(let.body)

    def _choice(self, call: ir.Call, mutator: Any) -> ir.Expr:
        """An `if_then_else`, whose branch that is not taken must do nothing."""
        condition = mutator.mutate(call.args[0])
        before_yes, yes = self.apart(mutator.mutate, call.args[1])
        before_no, no = self.apart(mutator.mutate, call.args[2])
        if not before_yes and not before_no:
            return tirx.if_then_else(condition, yes, no)
        cell = tirx.decl_buffer([1], dtype_of(call), "chosen", layout=None)
        then = sequence([*before_yes, tirx.BufferStore(cell, yes, [0])])
        otherwise = sequence([*before_no, tirx.BufferStore(cell, no, [0])])
        self.before += [_allocation(cell), tirx.IfThenElse(condition, then, otherwise)]
        return cell[0]

    def _call(self, call: ir.Call, mutator: Any) -> ir.Expr:
        name = operator_of(call)
        if name == "if_then_else":
            return self._choice(call, mutator)
        call = mutator.default_mutate(call)
        if name in _FROM_LIBM:
            suffix = "f" if dtype_of(call) == "float32" else ""
            return tirx.call_pure_extern(dtype_of(call), name + suffix, *call.args)
        is_zero_bits = name == "reinterpret" and constant_of(call.args[0]) == 0
        if is_zero_bits and isinstance(call.ty, ir.PrimType):
            return literal(dtype_of(call), 0)  # TVM takes this for a null pointer.
        return call

    def _ring_operation(self, node: ir.Expr, mutator: Any) -> ir.Expr:
        kind, node = type_of(node), mutator.default_mutate(node)
        if kind.is_float and isinstance(node, tirx.Mul) and not self._fast:
            return tirx.call_llvm_pure_intrin(kind.name, "llvm.arithmetic.fence", node)
        if kind.is_signed or kind.bits < 32:
            return node
        # TVM promises LLVM that no word overflows, signed or not. At twice the width that is
        # true, and LLVM narrows the operation again.
        signed, double = f"int{kind.bits}", f"int{2 * kind.bits}"
        left, right = (tirx.Cast(double, cast(signed, side)) for side in (node.a, node.b))
        return tirx.Cast(kind.name, type(node)(left, right))


def _is_plain(index: ir.Expr) -> bool:
    match index:
        case tirx.Var() | tirx.IntImm() | ir.TensorLoad():
            return True
        case tirx.Add() | tirx.Sub() | tirx.Mul() | tirx.Min() | tirx.Max():
            return _is_plain(index.a) and _is_plain(index.b)
        case tirx.Div() | tirx.Mod():
            return (constant_of(index.b) or 0) > 0 and _is_plain(index.a)
        case tirx.Cast():
            return (
                dtype_of(index.value) == "int32"
                and dtype_of(index) == "int64"
                and _is_plain(index.value)
            )
    return False


def _floor_division(node: ir.Expr, mutator: Any) -> ir.Expr:
    """Round down without TVM's analysis of signs, which takes a wrapped value for positive."""
    is_quotient, known = isinstance(node, tirx.FloorDiv), constant_of(node.b)
    if known is not None and known & (known - 1) == 0:
        if is_quotient:
            return apply(tirx.RShift, mutator.mutate(node.a), known.bit_length() - 1)
        return apply(tirx.BitwiseAnd, mutator.mutate(node.a), known - 1)

    def rounded(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        is_negative = cast(dtype_of(a), apply(tirx.LT, tirx.Mod(a, b), 0))
        if is_quotient:
            return tirx.Sub(tirx.Div(a, b), is_negative)
        return tirx.Add(tirx.Mod(a, b), tirx.Mul(is_negative, b))

    return mutator.mutate(shared(node.a, lambda a: shared(node.b, lambda b: rounded(a, b))))
