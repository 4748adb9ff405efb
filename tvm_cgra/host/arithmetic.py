"""Spelling out what plain arithmetic means, so that C and LLVM cannot read it otherwise."""

from __future__ import annotations

from typing import Any

import tvm_ffi
from tvm import ir, tirx
from tvm.tirx import EQ, GE, LT, NE, Add, And, Not, Or, Select, Sub

from tvm_cgra.host.buffers import pack_sub_bytes
from tvm_cgra.host.carriers import use_carrier_types
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import (
    BINARY,
    BITWISE,
    COMPARISONS,
    DIVISIONS,
    RING_OPERATIONS,
    SHIFTS,
    ScalarType,
    apply,
    cast,
    literal,
    shared,
    type_of,
)
from tvm_cgra.ir.blocks import with_body
from tvm_cgra.ir.visit import constant_of, dtype_of

_INDEX_TYPES = ("int32", "int64")


@room_for_nesting()
def exact_arithmetic(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func`, which has no blocks, using only operations whose result C defines.

    - Sums, differences and products that may overflow are made in `uint32` or `uint64`.
      Subscripts and loop bounds stay signed, so that they optimise.
    - Division is total, as on RISC-V: `x / 0` is all ones, `x % 0` is `x`, and `MIN / -1` wraps.
      `FloorDiv` and `FloorMod` remain only with a positive divisor.
    - A shift uses the low 5 bits of its amount, or 6 for a 64-bit value.
    - A float converts to an integer with saturation, and NaN to the greatest value.
    - Float `Min` and `Max` keep a NaN and order the zeros; `NE` is true for a NaN.
    - Buffers of 4-bit elements are packed, and types that C lacks become their carriers.

    TVM's simplifier must not run on the result: it assumes that unsigned values do not wrap.
    """
    func = use_carrier_types(pack_sub_bytes(func))
    return func.with_body(_Exact().statement(func.body), func.span)


class _Exact:
    def __init__(self) -> None:
        self._ranges = Ranges()

    def statement(self, stmt: tirx.Stmt) -> tirx.Stmt:
        return tvm_ffi.structural_mutate(
            stmt,
            [
                (tirx.Var, lambda var, _: var),
                (BINARY, self._binary),
                (ir.TensorLoad, self._load),
                (tirx.Cast, self._cast),
                (tirx.BitwiseNot, self._complement),
                (tirx.BufferStore, self._store),
                (tirx.For, self._loop),
                (tirx.Bind, self._bind),
            ],
        )

    def _index(self, expr: ir.Expr, mutator: Any) -> ir.Expr:
        """Leave the outer sums and products alone: in an index that is used, they are small."""
        if not isinstance(expr, RING_OPERATIONS) or dtype_of(expr) not in _INDEX_TYPES:
            return mutator.mutate(expr)
        left, right = self._index(expr.a, mutator), self._index(expr.b, mutator)
        return expr if left.same_as(expr.a) and right.same_as(expr.b) else type(expr)(left, right)

    def _load(self, load: ir.TensorLoad, mutator: Any) -> ir.Expr:
        indices = [self._index(index, mutator) for index in load.indices]
        return tirx.BufferLoad(load.source, indices, load.span)

    def _store(self, store: tirx.BufferStore, mutator: Any) -> tirx.Stmt:
        indices = [self._index(index, mutator) for index in store.indices]
        return tirx.BufferStore(store.buffer, mutator.mutate(store.value), indices, store.span)

    def _loop(self, loop: tirx.For, mutator: Any) -> tirx.Stmt:
        first, extent = self._index(loop.min, mutator), self._index(loop.extent, mutator)
        self._ranges.enter(loop)
        return with_body(loop, mutator.mutate(loop.body), min=first, extent=extent)

    def _bind(self, bind: tirx.Bind, mutator: Any) -> tirx.Stmt:
        value = mutator.mutate(bind.value)
        self._ranges.enter(bind)
        return tirx.Bind(bind.var, value, bind.span)

    def _cast(self, node: tirx.Cast, mutator: Any) -> ir.Expr:
        target, value = type_of(node), mutator.mutate(node.value)
        if type_of(value).is_float and not target.is_float and target.name != "bool":
            return shared(value, lambda number: _saturate(target, number))
        return cast(target.name, value)

    def _complement(self, node: tirx.BitwiseNot, mutator: Any) -> ir.Expr:
        value = mutator.mutate(node.a)
        if type_of(node).bits < 32:
            return apply(tirx.BitwiseXor, value, -1)  # C's ~ would promote the operand.
        return tirx.BitwiseNot(value)

    def _binary(self, node: ir.Expr, mutator: Any) -> ir.Expr:
        operation, kind = type(node), type_of(node.a)
        left, right = mutator.mutate(node.a), mutator.mutate(node.b)
        if kind.is_float:
            return _float_operation(operation, left, right)
        if kind.name == "bool" and operation not in BITWISE:
            left, right = cast("uint8", left), cast("uint8", right)
            result = self._integer_operation(node, left, right)
            if operation in COMPARISONS:
                return result
            return cast("bool", apply(tirx.BitwiseAnd, result, 1))
        return self._integer_operation(node, left, right)

    def _integer_operation(self, node: ir.Expr, left: ir.Expr, right: ir.Expr) -> ir.Expr:
        operation = type(node)
        if operation in RING_OPERATIONS and not self._ranges.fits(node):
            return _wrapping(operation, left, right)
        if operation in DIVISIONS and self._ranges.of(node.b)[0] <= 0:
            return shared(left, lambda a: shared(right, lambda b: _divide(operation, a, b)))
        if operation in SHIFTS:
            return _shift(operation, left, right)
        return operation(left, right, node.span)


def _word(kind: ScalarType) -> str:
    return "uint64" if kind.bits == 64 else "uint32"


def _as_word(value: ir.Expr) -> ir.Expr:
    """An unsigned word whose low bits are those of `value`."""
    word = _word(type_of(value))
    if isinstance(value, tirx.Cast) and dtype_of(value.value) == word and dtype_of(value) != "bool":
        return value.value
    return cast(word, value)


def _wrapping(operation: type, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    return cast(dtype_of(left), operation(_as_word(left), _as_word(right)))


def _shift(operation: type, value: ir.Expr, amount: ir.Expr) -> ir.Expr:
    kind = type_of(value)
    word = _word(kind)
    if operation is tirx.RShift and kind.is_signed:
        word = word.removeprefix("u")
    mask, known = max(kind.bits, 32) - 1, constant_of(amount)
    if known is None:
        amount = apply(tirx.BitwiseAnd, cast(word, amount), mask)
    else:
        amount = literal(word, known & mask)
    return cast(kind.name, operation(cast(word, value), amount))


def _divide(operation: type, dividend: ir.Expr, divisor: ir.Expr) -> ir.Expr:
    kind = type_of(dividend)
    is_zero = apply(EQ, divisor, 0)
    # Dividing by 1 instead of -1 gives what the overflowing case wraps to.
    traps = is_zero
    if kind.is_signed:
        traps = Or(traps, And(apply(EQ, dividend, kind.limits[0]), apply(EQ, divisor, -1)))
    safe = Select(traps, literal(kind.name, 1), divisor)
    quotient, remainder = tirx.Div(dividend, safe), tirx.Mod(dividend, safe)
    if kind.is_signed and operation in (tirx.FloorDiv, tirx.FloorMod):
        rounded_up = And(apply(NE, remainder, 0), apply(LT, tirx.BitwiseXor(remainder, safe), 0))
        quotient = Sub(quotient, cast(kind.name, rounded_up))
        remainder = Add(remainder, Select(rounded_up, safe, literal(kind.name, 0)))
    if operation in (tirx.Div, tirx.FloorDiv):
        return Select(is_zero, literal(kind.name, -1), quotient)
    return Select(is_zero, dividend, remainder)


def _saturate(target: ScalarType, value: ir.Expr) -> ir.Expr:
    least, greatest = target.limits
    too_small, fits = apply(LT, value, float(least)), apply(LT, value, float(greatest + 1))
    safe = Select(And(fits, Not(too_small)), value, literal(dtype_of(value), 0))
    converted = Select(fits, tirx.Cast(target.name, safe), literal(target.name, greatest))
    return Select(too_small, literal(target.name, least), converted)


def _float_operation(operation: type, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    match operation:
        case tirx.NE:
            return Not(EQ(left, right))
        case tirx.Min | tirx.Max:
            return shared(left, lambda a: shared(right, lambda b: _extreme(operation, a, b)))
        case tirx.Mod:
            return tirx.fmod(left, right)
        case tirx.FloorDiv:
            return _floor_quotient(left, right)
        case tirx.FloorMod:
            return shared(left, lambda a: shared(right, lambda b: _floor_remainder(a, b)))
    return operation(left, right)


def _floor_quotient(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    return tirx.floor(tirx.Div(left, right))


def _floor_remainder(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    return Sub(left, tirx.Mul(_floor_quotient(left, right), right))


def _extreme(operation: type, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """IEEE's minimum or maximum."""
    bits = tirx.reinterpret(f"int{type_of(left).bits}", left)
    compare, sign = (LT, LT) if operation is tirx.Min else (tirx.GT, GE)
    wins_tie = And(EQ(left, right), apply(sign, bits, 0))
    return Select(Or(Or(compare(left, right), wins_tie), Not(EQ(left, left))), left, right)
