"""Several narrow elements in one word, so that one multiplication does several MACs.

With B's fields in the opposite order to A's, the top field of their product is a dot product:

    (a0 + a1 * 2^16) * (b1 + b0 * 2^16) = a0*b1 + (a0*b0 + a1*b1) * 2^16    (mod 2^32)

A bias makes that field and the bits below it non-negative, so a logical shift extracts it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product as combinations

from tvm import ir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.host.scalars import ScalarType, apply, cast, literal
from tvm_cgra.target.lowering.streams import WORD_BITS, element_of
from tvm_cgra.target.plan import Plan

MOST_PER_WORD = 3
"""Four products of 4-bit elements overflow a field of 8 bits."""


@dataclass(frozen=True)
class Side:
    """How one operand's elements lie in its words."""

    element: ScalarType
    shifts: tuple[int, ...]
    centre: int
    """What is taken off each element, to make the products' range smaller."""

    def word(self, values: Sequence[ir.Expr]) -> ir.Expr:
        """The word of some widened elements. Fields that are left over hold 0."""
        return _less(self._joined(values), self.spread(self.centre, len(values)))

    def word_from_bits(self, values: Sequence[ir.Expr]) -> ir.Expr:
        """The same word with all its signs extended at once, which saves PEs."""
        bits = self.element.bits
        word = self._joined([cast("int32", cast(f"uint{bits}", value)) for value in values])
        if not self.element.is_signed:
            return _less(word, self.spread(self.centre, len(values)))
        signs = self.spread(1 << bits - 1, len(values))
        return _less(apply(tirx.BitwiseXor, word, signs), signs)

    def spread(self, value: int, fields: int = MOST_PER_WORD) -> int:
        """The word with `value` in its first `fields`."""
        return sum(value << shift for shift in self.shifts[:fields])

    def _joined(self, values: Sequence[ir.Expr]) -> ir.Expr:
        placed = zip(values, self.shifts, strict=False)
        return reduce(tirx.Add, (apply(tirx.LShift, v, at) if at else v for v, at in placed))


@dataclass(frozen=True)
class Fields:
    """The words of both operands of a product."""

    a: Side
    b: Side
    bias: int
    excess: int
    """How much a term exceeds the sum of its fields' products."""

    @staticmethod
    def of(a: ir.Expr, b: ir.Expr, per_word: int) -> Fields:
        """The fields for two factors, or a ScheduleError if their products overflow."""
        elements = element_of(a), element_of(b)
        fields = fit_fields(*elements, per_word)
        if fields is None:
            names = " and ".join(element.name for element in elements)
            raise ScheduleError(f"a word has no room for {per_word} products of {names}")
        return fields

    @property
    def needs_row_sums(self) -> bool:
        return bool(self.a.centre or self.b.centre)

    def term(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """The dot product of two words' fields, plus `excess`."""
        biased = _less(tirx.Mul(a, b), -self.bias)
        return cast("int32", apply(tirx.RShift, cast("uint32", biased), self.b.shifts[0]))


@cache
def fit_fields(a: ScalarType, b: ScalarType, per_word: int) -> Fields | None:
    """The fields that centre the fewest operands, or None if the products overflow them all."""
    if not 1 < per_word <= MOST_PER_WORD:
        return None
    # The field above the dot product must lie outside the word.
    width = -(-WORD_BITS // per_word)
    shifts = tuple(range(0, per_word * width, width))
    for centres in combinations(_centres(a), _centres(b)):
        ends = ([end - c for end in kind.limits] for kind, c in zip((a, b), centres, strict=True))
        least, *_, most = sorted(x * y for x, y in combinations(*ends))
        below = sum(terms << shift for terms, shift in enumerate(shifts[:-1], 1))
        spread, top = most - least, 1 << shifts[-1]
        if spread * below < top and spread * per_word * top < 1 << WORD_BITS:
            sides = Side(a, shifts, centres[0]), Side(b, shifts[::-1], centres[1])
            return Fields(*sides, -least * (below + per_word * top), -least * per_word)
    return None


def pes_for_fields(plan: Plan) -> int:
    """Each sum takes a multiplier, the bias, the shift, an accumulator and perhaps a difference."""
    return plan.rows * plan.columns * (6 if plan.epilogue == "fabric" else 4)


def _centres(element: ScalarType) -> list[int]:
    return [0] if element.is_signed else [0, 1 << element.bits - 1]


def _less(value: ir.Expr, amount: int) -> ir.Expr:
    return tirx.Sub(value, literal("int32", amount)) if amount else value
