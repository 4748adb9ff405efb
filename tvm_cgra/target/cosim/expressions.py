"""The value of a TensorIR expression, priced as the host computes it."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, tirx

from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import COMPARISONS, DIVISIONS, operator_of, type_of
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.target.cgen.externs import extern_name
from tvm_cgra.target.cosim import costs
from tvm_cgra.target.cosim.values import Value, Values

_TRUNCATION = "truncate"
_SHIFT_MASK = 31
"""Exact arithmetic puts it on the amount of a shift, which ignores the other bits anyway."""
_SIGNED_POWER_OF_TWO = 4
"""Dividing what may be negative by a power of two."""


def binary(values: Values, ranges: Ranges, expr: ir.Expr, left: Value, right: Value) -> Value:
    name, kind = type(expr).__name__, type_of(expr.a)
    if kind.is_float:
        name = name if isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div) else "compare"
        return values.apply(name, costs.float_operation(name, kind), left, right)
    cycles = costs.integer_operation(name, kind)
    match expr:
        case tirx.Add() | tirx.Sub():
            return values.add(left, right, 1 if isinstance(expr, tirx.Add) else -1, cycles)
        case tirx.Mul():
            return values.multiply(left, right, cycles)
        case tirx.LShift() if right.constant in range(32):
            return values.multiply(left, values.constant(1 << right.offset), cycles)
        case tirx.BitwiseAnd() if right.constant == _SHIFT_MASK:
            return values.apply(name, 0, left, right)
        case tirx.BitwiseAnd() if right.constant == 1:
            odd = tuple((atom, 1) for atom, factor in left.terms if factor % 2)
            parity = values.total(odd, left.offset % 2)
            return values.apply(name, cycles, parity, right) if odd else parity
        case tirx.Min() | tirx.Max():
            return values.apply(name, costs.SELECT * costs.words(kind), right, left)
    if isinstance(expr, DIVISIONS):
        if (known := ranges.value(expr)) is not None:
            return values.constant(known)
        if right.constant == 1:
            return left
        return values.apply(name, _division(ranges, expr, right.constant), left, right)
    return values.apply(name, cycles + isinstance(expr, tirx.EQ | tirx.NE), left, right)


def _division(ranges: Ranges, expr: ir.Expr, divisor: int | None) -> float:
    rounds_down = isinstance(expr, tirx.FloorDiv | tirx.FloorMod)
    may_be_negative = ranges.of(expr.a)[0] < 0
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        return _SIGNED_POWER_OF_TWO if may_be_negative and not rounds_down else 1
    cycles = costs.division(divisor, type_of(expr))
    if not (rounds_down and may_be_negative):
        return cycles
    return 2 * cycles + 2 if isinstance(expr, tirx.FloorDiv) else cycles + costs.SELECT


def cast(values: Values, expr: tirx.Cast, value: Value) -> Value:
    source, target = type_of(expr.value), type_of(expr)
    if source.is_float or target.is_float:
        name = "from float" if source.is_float else "from integer"
        name, kind = (name, target) if target.is_float else ("to integer", source)
        return values.apply(name, costs.float_operation(name, kind), value)
    shift = constant_of(expr.value.b) if isinstance(expr.value, tirx.RShift) else None
    if target.bits < min(source.bits - (shift or 0), 32):
        return values.apply(f"{_TRUNCATION} {target.name}", target.name == "bool", value)
    # Loads extend what they read; a truncated register is only extended when it is used.
    if value.operation.startswith(_TRUNCATION) and target.bits > source.bits > 1:
        return values.apply(f"extend {source.name}", 1 if source.name == "uint8" else 2, value)
    return value


def function(values: Values, call: ir.Call, arguments: Sequence[Value]) -> Value:
    """A call of a built-in or of the maths library."""
    name = extern_name(call) or operator_of(call)
    if name in ("reinterpret", "likely", "cgra_address"):
        return arguments[0]
    floats = [type_of(arg) for arg in call.args if is_number(arg) and type_of(arg).is_float]
    cycles = costs.float_operation(name, floats[0]) if floats else 1
    return values.apply(name, cycles, *arguments)


def is_number(expr: ir.Expr) -> bool:
    return not isinstance(expr, ir.StringImm) and isinstance(expr.ty, ir.PrimType)


def is_integer_comparison(expr: ir.Expr) -> bool:
    return isinstance(expr, COMPARISONS) and not type_of(expr.a).is_float
