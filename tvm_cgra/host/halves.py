"""float16 and bfloat16 held as their 16 bits, converted with integer operations.

Neither the device's C nor TVM's LLVM backend rounds these types after every operation.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np
from tvm import ir, tirx
from tvm.tirx import GE, GT, LT, Add, BitwiseAnd, BitwiseOr, LShift, Mul, RShift, Select, Sub

from tvm_cgra.host.scalars import apply, cast, literal, shared
from tvm_cgra.ir.visit import dtype_of

_INFINITY = 0x7F800000
_MAGNITUDE = 0x7FFFFFFF
_REBIAS = 112
"""The difference between the exponent biases of float32 and float16."""


def half_literal(dtype: str, value: float) -> ir.Expr:
    with np.errstate(over="ignore"):
        half = np.array(value, ml_dtypes.bfloat16 if dtype == "bfloat16" else np.float16)
    return literal("uint16", int(half.view(np.uint16)))


def widen(dtype: str, bits: ir.Expr) -> ir.Expr:
    """The float32 that equals the half with these `bits`."""
    word = tirx.Cast("uint32", bits)
    if dtype == "bfloat16":
        return _as_float(apply(LShift, word, 16))
    return shared(word, _widen_float16)


def narrow(dtype: str, value: ir.Expr) -> ir.Expr:
    """The bits of the half nearest to a float32 or float64, ties to even."""
    word = shared(value, _round_to_odd) if dtype_of(value) == "float64" else _as_bits(value)
    rounded = shared(word, _narrow_bfloat16 if dtype == "bfloat16" else _narrow_float16)
    return cast("uint16", rounded)


def _as_float(word: ir.Expr) -> ir.Expr:
    return tirx.reinterpret("float32", word)


def _as_bits(value: ir.Expr) -> ir.Expr:
    return tirx.reinterpret("uint32", value)


def _widen_float16(word: ir.Expr) -> ir.Expr:
    moved = apply(LShift, apply(BitwiseAnd, word, 0x7FFF), 13)
    finite = _as_bits(apply(Mul, _as_float(moved), 2.0**_REBIAS))
    magnitude = Select(apply(LT, moved, 0x7C00 << 13), finite, apply(BitwiseOr, moved, _INFINITY))
    return _as_float(BitwiseOr(magnitude, apply(LShift, apply(BitwiseAnd, word, 0x8000), 16)))


def _drop_bits(word: ir.Expr, count: int) -> ir.Expr:
    """`word >> count`, rounded to nearest even."""
    is_odd = apply(BitwiseAnd, apply(RShift, word, count), 1)
    return apply(RShift, Add(apply(Add, word, (1 << (count - 1)) - 1), is_odd), count)


def _narrow_bfloat16(word: ir.Expr) -> ir.Expr:
    is_nan = apply(GT, apply(BitwiseAnd, word, _MAGNITUDE), _INFINITY)
    return Select(is_nan, apply(BitwiseOr, apply(RShift, word, 16), 0x40), _drop_bits(word, 16))


def _narrow_float16(word: ir.Expr) -> ir.Expr:
    def unsigned(magnitude: ir.Expr) -> ir.Expr:
        # Adding 0.5 leaves the subnormal's bits, rounded, at the end of the mantissa.
        subnormal = apply(BitwiseAnd, _as_bits(apply(Add, _as_float(magnitude), 0.5)), 0x7FF)
        normal = _drop_bits(apply(Sub, magnitude, _REBIAS << 23), 13)
        finite = Select(apply(LT, magnitude, (_REBIAS + 1) << 23), subnormal, normal)
        nan, infinity = literal("uint32", 0x7E00), literal("uint32", 0x7C00)
        beyond = Select(apply(GT, magnitude, _INFINITY), nan, infinity)
        return Select(apply(GE, magnitude, (_REBIAS + 31) << 23), beyond, finite)

    sign = apply(BitwiseAnd, apply(RShift, word, 16), 0x8000)
    return BitwiseOr(sign, shared(apply(BitwiseAnd, word, _MAGNITUDE), unsigned))


def _round_to_odd(value: ir.Expr) -> ir.Expr:
    """The bits of a float32 that rounds to the same half as the float64 `value`."""
    nearest = tirx.Cast("float32", value)
    back = tirx.Cast("float64", nearest)
    above, below = GT(back, value), LT(back, value)
    overshot = Select(apply(LT, value, 0.0), below, above)
    truncated = Sub(_as_bits(nearest), cast("uint32", overshot))
    return BitwiseOr(truncated, cast("uint32", tirx.Or(above, below)))
