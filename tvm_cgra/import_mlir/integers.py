"""Integer arithmetic of any width. Values are held signed, and an i1 as a bool."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from tvm import tirx

from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.emit import RELATIONS, cast
from tvm_cgra.import_mlir.index import OPERATORS, Index, ceildiv, is_apply, within, wrap32
from tvm_cgra.import_mlir.program import (
    Comparison,
    Constant,
    IndexValue,
    Node,
    Relation,
    nodes_in,
)
from tvm_cgra.import_mlir.scalar_type import BOOL, INDEX, ScalarType


def convert(b: Builder, x: Node, to: ScalarType, form: Index | None = None) -> Node:
    """TVM's own cast."""
    return b.compute(to, partial(cast, to.dtype), x, form=form)


def as_unsigned(b: Builder, x: Node) -> Node:
    return convert(b, x, ScalarType("uint", x.type.bits))


def normalize(b: Builder, x: Node) -> Node:
    """`x` with the spare bits of its container made copies of its sign, or of no effect."""
    if x.type.kind == "uint":
        return convert(b, x, x.type.signless)
    if not x.type.is_odd:
        return x
    spare = b.constant(x.type.native, x.type.native.bits - x.type.bits)
    return b.compute(x.type, tirx.RShift, b.compute(x.type, tirx.LShift, x, spare), spare)


def _fitted(form: Index | None, scalar: ScalarType) -> Index | None:
    """The value of `form` once it has wrapped to `scalar`, where an index can say it."""
    if form is None or scalar.bits == 1:
        return None
    if within(form.range, scalar.range):
        return form
    return wrap32(form) if scalar.bits == 32 else None


def resize(b: Builder, x: Node, to: ScalarType, signed: bool = True) -> Node:
    """Extend or truncate."""
    bits = x.type.bits
    if x.type == to:
        return x
    if isinstance(x, Constant):
        return b.constant(to, x.value if signed else x.value % (1 << bits))
    if bits == 1:
        return select(b, x, b.constant(to, -1), b.constant(to, 0)) if signed else convert(b, x, to)
    if to.bits == 1:
        low_bit = binary(b, "andi", x, b.constant(x.type, 1))
        return compare(b, "ne", low_bit, b.constant(x.type, 0))
    if not signed and to.bits > bits and x.form.range[0] < 0:
        if x.type.is_odd:
            return binary(b, "andi", resize(b, x, to), b.constant(to, (1 << bits) - 1))
        extended = convert(b, as_unsigned(b, x), to)
        extended.range = extended.usual_range = (0, (1 << bits) - 1)
        return extended
    if to == INDEX or (isinstance(x, IndexValue) and to.bits in (32, 64)):
        return b.value_of(x.form, to)
    converted = convert(b, x, to, _fitted(x.form, to))
    return normalize(b, converted) if to.bits < bits else converted


def select(b: Builder, condition: Node, x: Node, y: Node) -> Node:
    if isinstance(condition, Constant):
        return x if condition.value else y
    if isinstance(condition, Comparison) and condition.relation not in ("eq", "ne"):
        sides, less = (condition.left, condition.right), condition.relation in ("lt", "le")
        if sides in ((x.form, y.form), (y.form, x.form)):
            return binary(b, "minsi" if less == (sides[0] == x.form) else "maxsi", x, y)
    return b.compute(x.type, tirx.Select, condition, x, y)


def negate(b: Builder, x: Node) -> Node:
    return (
        b.constant(BOOL, not x.value) if isinstance(x, Constant) else b.compute(BOOL, tirx.Not, x)
    )


def all_of(b: Builder, conditions: Iterable[Node]) -> Node:
    always: Node = b.constant(BOOL, True)
    return reduce(partial(binary, b, "andi"), conditions, always)


def compare(b: Builder, relation: Relation, x: Node, y: Node, signed: bool = True) -> Node:
    if x.type != x.type.native:
        x, y = (resize(b, value, x.type.native, signed) for value in (x, y))
    if isinstance(x, Constant) and isinstance(y, Constant) and not signed:
        modulus = 1 << x.type.bits
        return b.constant(BOOL, getattr(operator, relation)(x.value % modulus, y.value % modulus))
    if not signed and min(x.form.range[0], y.form.range[0]) < 0:
        x, y = as_unsigned(b, x), as_unsigned(b, y)
    elif x.type == INDEX or (_is_plain_index(x.form) and _is_plain_index(y.form)):
        return b.compare(relation, x.form, y.form)
    return b.compute(BOOL, RELATIONS[relation], x, y)


def _is_plain_index(form: Index) -> bool:
    """Whether `form` reads no data and cannot wrap."""
    return not nodes_in([form]) and not any(is_apply(atom, "wrap32") for atom in form.atoms())


@dataclass(frozen=True)
class _Binary:
    build: Callable[..., Any]
    fold: Callable[[int, int], int]
    form: Callable[[Index, Index], Index | None] | None = None
    signed: bool = True


def _quotient(x: int, y: int) -> int:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _shifted(scale: Callable[[Index, Index], Index]) -> Callable[[Index, Index], Index | None]:
    return lambda x, y: scale(x, Index.of(1 << y.offset)) if y.constant in range(63) else None


def _masked(x: Index, y: Index) -> Index | None:
    is_mask = y.constant is not None and 0 <= y.offset < 1 << 62 and not y.offset & y.offset + 1
    return OPERATORS["floormod"](x, y + 1) if is_mask else None


def _floored(x: Index, y: Index) -> Index | None:
    return OPERATORS["floordiv"](x, y) if y.range[0] > 0 else None


_BINARY = {
    "addi": _Binary(tirx.Add, operator.add, operator.add),
    "subi": _Binary(tirx.Sub, operator.sub, operator.sub),
    "muli": _Binary(tirx.Mul, operator.mul, operator.mul),
    "divsi": _Binary(tirx.Div, _quotient, OPERATORS["truncdiv"]),
    "remsi": _Binary(tirx.Mod, lambda x, y: x - y * _quotient(x, y), OPERATORS["truncmod"]),
    "floordivsi": _Binary(tirx.FloorDiv, operator.floordiv, _floored),
    "minsi": _Binary(tirx.Min, min, OPERATORS["min"]),
    "maxsi": _Binary(tirx.Max, max, OPERATORS["max"]),
    "andi": _Binary(tirx.BitwiseAnd, operator.and_, _masked),
    "ori": _Binary(tirx.BitwiseOr, operator.or_),
    "xori": _Binary(tirx.BitwiseXor, operator.xor),
    "shli": _Binary(tirx.LShift, lambda x, y: x << y % 64, _shifted(operator.mul)),
    "shrsi": _Binary(tirx.RShift, lambda x, y: x >> y % 64, _shifted(OPERATORS["floordiv"])),
    "divui": _Binary(tirx.Div, operator.floordiv, OPERATORS["truncdiv"], signed=False),
    "remui": _Binary(tirx.Mod, operator.mod, OPERATORS["truncmod"], signed=False),
    "minui": _Binary(tirx.Min, min, OPERATORS["min"], signed=False),
    "maxui": _Binary(tirx.Max, max, OPERATORS["max"], signed=False),
    "shrui": _Binary(
        tirx.RShift, lambda x, y: x >> y % 64, _shifted(OPERATORS["floordiv"]), signed=False
    ),
}
BINARY_NAMES = (*_BINARY, "ceildivsi", "ceildivui")


def binary(b: Builder, name: str, x: Node, y: Node) -> Node:
    """The arith operation `name`."""
    if name.startswith("ceildiv"):
        return _ceiling_quotient(b, x, y, signed=name == "ceildivsi")
    rule, scalar = _BINARY[name], x.type
    divides = "div" in name or "rem" in name
    if isinstance(x, Constant) and isinstance(y, Constant) and (y.value or not divides):
        values = (v.value if rule.signed else v.value % (1 << scalar.bits) for v in (x, y))
        return b.constant(scalar, rule.fold(*values))
    if scalar == BOOL and name in ("andi", "ori", "xori"):
        return _logical(b, name, x, y)
    if scalar != scalar.native:
        x, y = (resize(b, value, scalar.native, rule.signed) for value in (x, y))
        return resize(b, binary(b, name, x, y), scalar)
    signs_matter = not rule.signed and min(x.form.range[0], y.form.range[0]) < 0
    if signs_matter:
        x, y = as_unsigned(b, x), as_unsigned(b, y)
        return convert(b, b.compute(x.type, rule.build, x, y), scalar)
    form = _fitted(rule.form(x.form, y.form), scalar) if rule.form else None
    if scalar == INDEX and form is not None:
        return b.value_of(form)
    return b.compute(scalar, rule.build, x, y, form=form)


def _logical(b: Builder, name: str, x: Node, y: Node) -> Node:
    if isinstance(x, Constant):
        x, y = y, x
    if name == "xori":
        if isinstance(y, Constant):
            return negate(b, x) if y.value else x
        return b.compute(BOOL, tirx.Select, x, negate(b, y), y)
    if isinstance(y, Constant):
        return x if bool(y.value) == (name == "andi") else y
    return b.compute(BOOL, tirx.And if name == "andi" else tirx.Or, x, y)


def _ceiling_quotient(b: Builder, x: Node, y: Node, signed: bool) -> Node:
    scalar = x.type
    fits = x.form.range[1] + y.form.range[1] <= INDEX.range[1]
    if scalar == INDEX and fits and y.form.range[0] > 0 and (signed or x.form.range[0] >= 0):
        return b.value_of(ceildiv(x.form, y.form))
    floor = binary(b, "floordivsi" if signed else "divui", x, y)
    inexact = compare(b, "ne", binary(b, "muli", floor, y), x)
    return binary(b, "addi", floor, resize(b, inexact, scalar, signed=False))


def full_product(b: Builder, x: Node, y: Node, signed: bool) -> tuple[Node, Node]:
    """The low and the high half of a product."""
    scalar, do = x.type, partial(binary, b)
    if scalar.bits <= 32:
        wide = ScalarType("int", 2 * scalar.bits).native
        product = do("muli", resize(b, x, wide, signed), resize(b, y, wide, signed))
        high = resize(b, do("shrsi", product, b.constant(wide, scalar.bits)), scalar)
        return do("muli", x, y), high
    wide = ScalarType("int", 64)
    half, mask = b.constant(wide, 32), b.constant(wide, (1 << 32) - 1)
    # Shifting one factor to the top makes the upper 64 bits of the product the wanted half.
    left = do("shli", resize(b, x, wide, signed), b.constant(wide, 64 - scalar.bits))
    right, shift = resize(b, y, wide, signed), "shrsi" if signed else "shrui"
    (x0, x1), (y0, y1) = ((do("andi", v, mask), do(shift, v, half)) for v in (left, right))
    middle = do("addi", do("muli", x1, y0), do("shrui", do("muli", x0, y0), half))
    other = do("addi", do("muli", x0, y1), do("andi", middle, mask))
    carries = do("addi", do(shift, middle, half), do(shift, other, half))
    return do("muli", x, y), resize(b, do("addi", do("muli", x1, y1), carries), scalar)


def count_bits(b: Builder, name: str, x: Node) -> Node:
    """`ctpop`, `ctlz` or `cttz`, each as a count of ones."""
    scalar, do = x.type, partial(binary, b)
    number = partial(b.constant, scalar)
    if name == "cttz":
        x = do("andi", do("xori", x, number(-1)), do("subi", x, number(1)))
    if name == "ctlz":
        for step in range((scalar.bits - 1).bit_length()):
            x = do("ori", x, do("shrui", x, number(1 << step)))
        x = do("xori", x, number(-1))
    wide = ScalarType("int", 64 if scalar.bits > 32 else 32)
    x, number = resize(b, x, wide, signed=False), partial(b.constant, wide)
    for step in range((scalar.bits - 1).bit_length()):
        mask = number(((1 << wide.bits) - 1) // ((1 << (1 << step)) + 1))
        x = do("addi", do("andi", x, mask), do("andi", do("shrui", x, number(1 << step)), mask))
    return resize(b, x, scalar)
