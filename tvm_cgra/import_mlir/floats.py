"""Floating-point operations, spelled out so that NaNs and signed zeros behave as in MLIR."""

from __future__ import annotations

import math
from functools import partial

from tvm import tirx

from tvm_cgra.import_mlir import integers
from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.emit import RELATIONS
from tvm_cgra.import_mlir.integers import convert, negate, resize, select
from tvm_cgra.import_mlir.program import Constant, Node
from tvm_cgra.import_mlir.scalar_type import BOOL, F32, ScalarType

_ARITHMETIC = {"addf": tirx.Add, "subf": tirx.Sub, "mulf": tirx.Mul, "divf": tirx.Div}
BINARY_NAMES = (*_ARITHMETIC, "remf", "minimumf", "maximumf", "minnumf", "maxnumf")


def widened(b: Builder, x: Node) -> Node:
    """`x` in a type that math libraries know."""
    if x.type.bits >= 32:
        return x
    return b.constant(F32, x.value) if isinstance(x, Constant) else convert(b, x, F32)


def intrinsic(b: Builder, name: str, *operands: Node) -> Node:
    wide = [widened(b, operand) for operand in operands]
    call = partial(tirx.call_intrin, wide[0].type.dtype, f"tirx.{name}")
    return convert(b, b.compute(wide[0].type, call, *wide), operands[0].type)


def is_nan(b: Builder, x: Node) -> Node:
    if isinstance(x, Constant):
        return b.constant(BOOL, math.isnan(x.value))
    return b.compute(BOOL, tirx.isnan, widened(b, x))


def bitcast(b: Builder, x: Node, to: ScalarType) -> Node:
    return x if x.type == to else b.compute(to, partial(tirx.reinterpret, to.dtype), x)


def _is_negative(b: Builder, x: Node) -> Node:
    """Whether the sign bit is set."""
    if isinstance(x, Constant):
        return b.constant(BOOL, math.copysign(1, x.value) < 0)
    word = bitcast(b, x, ScalarType("int", x.type.bits))
    return integers.compare(b, "lt", word, b.constant(word.type, 0))


def compare(b: Builder, predicate: str, x: Node, y: Node) -> Node:
    """A predicate of `arith.cmpf`."""
    either = partial(integers.binary, b, "ori")
    if predicate in ("false", "true"):
        return b.constant(BOOL, predicate == "true")
    if predicate == "uno":
        return either(is_nan(b, x), is_nan(b, y))
    if predicate == "ord":
        return negate(b, compare(b, "uno", x, y))
    if predicate.startswith("u"):
        return either(compare(b, "uno", x, y), compare(b, f"o{predicate[1:]}", x, y))
    if predicate == "one":
        return either(compare(b, "olt", x, y), compare(b, "ogt", x, y))
    return b.compute(BOOL, RELATIONS[predicate[1:]], x, y)


def binary(b: Builder, name: str, x: Node, y: Node) -> Node:
    """The arith operation `name`."""
    if name in _ARITHMETIC:
        return b.compute(x.type, _ARITHMETIC[name], x, y)
    if name == "remf":
        return intrinsic(b, "fmod", x, y)
    logic, greater = partial(integers.binary, b), name.startswith("max")
    if isinstance(x, Constant):
        x, y = y, x
    takes_x = compare(b, "ogt" if greater else "olt", x, y)
    if name.endswith("numf"):
        return select(b, logic("ori", is_nan(b, y), takes_x), x, y)
    if not isinstance(y, Constant) or y.value == 0:
        # Of two zeros, the negative one is the lesser.
        y_loses = _is_negative(b, y) if greater else negate(b, _is_negative(b, y))
        takes_x = logic("ori", takes_x, logic("andi", compare(b, "oeq", x, y), y_loses))
    return select(b, logic("ori", is_nan(b, x), takes_x), x, y)


def from_integer(b: Builder, x: Node, to: ScalarType, signed: bool) -> Node:
    x = resize(b, x, x.type.native, signed)
    return convert(b, x if signed else integers.as_unsigned(b, x), to)


def to_integer(b: Builder, x: Node, to: ScalarType, signed: bool) -> Node:
    whole = convert(b, widened(b, x), ScalarType("int" if signed else "uint", to.native.bits))
    return resize(b, integers.normalize(b, whole), to)


def round_half_away(b: Builder, x: Node) -> Node:
    wide, do = widened(b, x), partial(binary, b)
    number, whole = partial(b.constant, wide.type), intrinsic(b, "trunc", wide)
    is_far = compare(b, "oge", intrinsic(b, "fabs", do("subf", wide, whole)), number(0.5))
    away = do("addf", whole, select(b, _is_negative(b, wide), number(-1), number(1)))
    return convert(b, select(b, is_far, away, whole), x.type)
