"""Scalar types, and expressions built without the constant folding of TVM's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tvm import DataType, ir, tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.ir.visit import dtype_of

HALVES = ("float16", "bfloat16")
COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)
DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
RING_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul)
SHIFTS = (tirx.LShift, tirx.RShift)
BITWISE = (tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor)
BINARY = (*RING_OPERATIONS, *DIVISIONS, *SHIFTS, *BITWISE, *COMPARISONS, tirx.Min, tirx.Max)


@dataclass(frozen=True)
class ScalarType:
    name: str
    bits: int
    is_float: bool
    is_signed: bool

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        least = -(1 << (self.bits - 1)) if self.is_signed else 0
        return least, least + (1 << self.bits) - 1

    @property
    def carrier(self) -> str:
        """The C type that holds one value: itself, a wider integer, or the bits of a half."""
        if self.name in HALVES:
            return "uint16"
        if self.is_float or self.name == "bool":
            return self.name
        bits = max(8, 1 << (self.bits - 1).bit_length())
        return f"int{bits}" if self.is_signed else f"uint{bits}"

    @property
    def is_packed(self) -> bool:
        """Whether buffers hold two elements in each byte."""
        return self.bits == 4

    def wrap(self, value: int) -> int:
        least = self.limits[0]
        return (value - least) % (1 << self.bits) + least


@cache
def scalar_type(name: str) -> ScalarType:
    if name == "bool":
        return ScalarType(name, 1, is_float=False, is_signed=False)
    is_float = name in (*HALVES, "float32", "float64")
    digits = name.removeprefix("u").removeprefix("int")
    if not is_float and not (digits.isdigit() and int(digits) <= 64):
        raise CgraError(f"values of type {name} are not supported")
    return ScalarType(name, DataType(name).bits, is_float, not name.startswith("u"))


def type_of(expr: ir.Expr) -> ScalarType:
    return scalar_type(dtype_of(expr))


def operator_of(call: ir.Call) -> str:
    """The name of the built-in that `call` calls, such as `exp`."""
    return str(call.op.name).rpartition(".")[2] if isinstance(call.op, ir.Op) else ""


def literal(dtype: str, value: float) -> ir.Expr:
    """A constant; an integer is wrapped into the type."""
    kind = scalar_type(dtype)
    if kind.is_float:
        return tirx.FloatImm(dtype, float(value))
    wrapped = kind.wrap(int(value))
    if wrapped >= 1 << 63:
        return tirx.Cast(dtype, literal("int64", wrapped))
    return tirx.IntImm(dtype, wrapped)


def cast(dtype: str, value: ir.Expr) -> ir.Expr:
    if dtype_of(value) == dtype:
        return value
    if isinstance(value, tirx.IntImm) and "int" in dtype:
        return literal(dtype, int(value.value))
    return tirx.Cast(dtype, value)


def apply(operation: type, left: ir.Expr, right: ir.Expr | float) -> ir.Expr:
    """A binary node. A Python number takes the type of the left operand."""
    if isinstance(right, int | float):
        right = literal(dtype_of(left), right)
    return operation(left, right)


def shared(value: ir.Expr, body: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """`body(value)`, computing `value` once however often `body` uses it."""
    if isinstance(value, tirx.Var | tirx.IntImm | tirx.FloatImm):
        return body(value)
    var = tirx.Var("value", dtype_of(value))
    return tirx.Let(var, value, body(var))
