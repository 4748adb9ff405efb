"""Index arithmetic in a normal form, so that chains of maps and views compose and cancel.

An `Index` is a polynomial over atoms, exact in wrapping 64-bit integers. Rules that hold only
without overflow are applied where the atoms' ranges exclude it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.scalar_type import I32, I64

Range = tuple[int, int]
"""The least and the greatest value."""
Operator = Literal["floordiv", "floormod", "truncdiv", "truncmod", "min", "max", "wrap32"]

_serials = itertools.count()


class Symbol:
    """An integer that is known only at run time."""

    size = 1

    def __init__(self, values: Range) -> None:
        self.key: tuple = (next(_serials),)
        self.range = values
        self.usual_range = values
        """The range while every run-time size is of a plausible magnitude."""


@dataclass(frozen=True)
class Apply:
    """An operation that polynomials cannot express."""

    operator: Operator
    operands: tuple[Index, ...]

    @cached_property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    @cached_property
    def key(self) -> tuple:
        newest = max((s.key[0] for operand in self.operands for s in operand.symbols()), default=0)
        return newest, self.operator, tuple(operand.key for operand in self.operands)

    @cached_property
    def range(self) -> Range:
        return self._range_given([operand.range for operand in self.operands])

    @property
    def usual_range(self) -> Range:
        return self._range_given([operand.usual_range for operand in self.operands])

    def _range_given(self, ranges: list[Range]) -> Range:
        (low, high), (least, most) = ranges[0], ranges[-1]
        match self.operator:
            case "min":
                return min(low, least), min(high, most)
            case "max":
                return max(low, least), max(high, most)
            case "wrap32":
                return (low, high) if within((low, high), I32.range) else I32.range
            case "floormod" if least >= 0:
                return 0, max(0, most - 1)
            case "floordiv" if least > 0:
                return min(low // least, low // most), max(high // least, high // most)
        largest = max(-least, most) if self.operator.endswith("mod") else max(-low, high)
        return 0 if low >= 0 and least >= 0 else -largest, largest


Atom = Symbol | Apply
Term = tuple[tuple[Atom, ...], int]
"""A product of atoms, and its coefficient."""


@dataclass(frozen=True)
class Index:
    terms: tuple[Term, ...] = ()
    offset: int = 0

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, int):
            return Index((), I64.wrap(value))
        return value if isinstance(value, Index) else Index((((value,), 1),))

    @staticmethod
    def sum_of(terms: Iterable[Term]) -> Index:
        totals: dict[tuple[Atom, ...], int] = {}
        for atoms, coefficient in terms:
            totals[atoms] = I64.wrap(totals.get(atoms, 0) + coefficient)
        offset = totals.pop((), 0)
        kept = [term for term in totals.items() if term[1]]
        kept.sort(key=lambda term: [atom.key for atom in reversed(term[0])])
        return Index(tuple(kept), offset)

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    @property
    def atom(self) -> Atom | None:
        """The atom that is all of this index, if there is one."""
        match self.terms:
            case (((atom,), 1),) if not self.offset:
                return atom
        return None

    @cached_property
    def size(self) -> int:
        return sum(atom.size for atom in self.atoms())

    @cached_property
    def key(self) -> tuple:
        return tuple((tuple(a.key for a in atoms), k) for atoms, k in self.terms), self.offset

    @cached_property
    def range(self) -> Range:
        return self._range_given(lambda atom: atom.range)

    @property
    def usual_range(self) -> Range:
        return self._range_given(lambda atom: atom.usual_range)

    def _range_given(self, range_of: Callable[[Atom], Range]) -> Range:
        low = high = self.offset
        for atoms, coefficient in self.terms:
            ends = [coefficient]
            for atom in atoms:
                ends = [a * b for a in (min(ends), max(ends)) for b in range_of(atom)]
            low, high = low + min(ends), high + max(ends)
        return (low, high) if within((low, high), I64.range) else I64.range

    def atoms(self) -> Iterator[Atom]:
        return (atom for atoms, _ in self.terms for atom in atoms)

    def symbols(self) -> Iterator[Symbol]:
        """Each occurrence of a symbol, at any depth."""
        for atom in self.atoms():
            if isinstance(atom, Symbol):
                yield atom
            else:
                for operand in atom.operands:
                    yield from operand.symbols()

    def map_atoms(self, replace: Callable[[Atom], Index | Atom]) -> Index:
        products = [
            math.prod((Index.of(replace(atom)) for atom in atoms), start=Index.of(coefficient))
            for atoms, coefficient in self.terms
        ]
        return total([*products, Index.of(self.offset)])

    def substitute(self, values: Mapping[Symbol, Index]) -> Index:
        def replace(atom: Atom) -> Index | Atom:
            if isinstance(atom, Symbol):
                return values.get(atom, atom)
            return OPERATORS[atom.operator](*(x.substitute(values) for x in atom.operands))

        return self.map_atoms(replace)

    def _all_terms(self) -> tuple[Term, ...]:
        return (*self.terms, ((), self.offset))

    def __add__(self, other: Index | int) -> Index:
        return total([self, Index.of(other)])

    def __sub__(self, other: Index | int) -> Index:
        return self + Index.of(other) * -1

    def __mul__(self, other: Index | int) -> Index:
        return Index.sum_of(
            (tuple(sorted(left + right, key=lambda atom: atom.key)), a * b)
            for left, a in self._all_terms()
            for right, b in Index.of(other)._all_terms()
        )


ZERO, ONE = Index.of(0), Index.of(1)


def total(parts: Iterable[Index]) -> Index:
    return Index.sum_of(term for part in parts for term in part._all_terms())


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def difference_range(left: Index, right: Index) -> Range:
    """The range of `left - right` without wrapping."""
    difference = left - right
    if I64.range in (left.range, right.range, difference.range) and left != right:
        return left.range[0] - right.range[1], left.range[1] - right.range[0]
    return difference.range


def _divide(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """The floored quotient and remainder, with known multiples of the divisor taken out."""
    step = divisor.constant
    if step == 0:
        raise CgraError("an index is divided by 0")
    if step is not None and dividend.constant is not None:
        return Index.of(dividend.offset // step), Index.of(dividend.offset % step)
    whole = ZERO
    if step is not None and step > 0 and dividend.range != I64.range:
        terms = dividend._all_terms()
        whole = Index.sum_of((atoms, k // step) for atoms, k in terms if k % step == 0)
        dividend = dividend - whole * step
        low, high = dividend.range
        if low // step == high // step:
            return whole + low // step, dividend - low // step * step
    quotient, remainder = (Apply(op, (dividend, divisor)) for op in ("floordiv", "floormod"))
    return whole + Index.of(quotient), Index.of(remainder)


def floordiv(dividend: Index, divisor: Index) -> Index:
    return _divide(dividend, divisor)[0]


def floormod(dividend: Index, divisor: Index) -> Index:
    return _divide(dividend, divisor)[1]


def ceildiv(dividend: Index, divisor: Index) -> Index:
    """For a positive divisor."""
    return floordiv(dividend + divisor - 1, divisor)


def _truncating(operator: Operator, floored: Callable[..., Index]) -> Callable[..., Index]:
    def divide(dividend: Index, divisor: Index) -> Index:
        if dividend.range[0] >= 0 and divisor.range[0] >= 0 and divisor != ZERO:
            return floored(dividend, divisor)
        return Index.of(Apply(operator, (dividend, divisor)))

    return divide


def minimum(left: Index, right: Index) -> Index:
    low, high = difference_range(left, right)
    return left if high <= 0 else right if low >= 0 else Index.of(Apply("min", (left, right)))


def maximum(left: Index, right: Index) -> Index:
    low, high = difference_range(left, right)
    return left if low >= 0 else right if high <= 0 else Index.of(Apply("max", (left, right)))


def is_apply(atom: Atom | None, *operators: Operator) -> bool:
    return isinstance(atom, Apply) and atom.operator in operators


def low_word(value: Index) -> Index:
    """The simplest index that has the same low 32 bits."""
    if not any(is_apply(atom, "wrap32") for atom in value.atoms()):
        return value
    return value.map_atoms(
        lambda a: a.operands[0] if isinstance(a, Apply) and a.operator == "wrap32" else a
    )


def wrap32(value: Index) -> Index:
    """The low 32 bits, sign-extended."""
    value = low_word(value)
    if value.constant is not None:
        return Index.of(I32.wrap(value.offset))
    return value if within(value.range, I32.range) else Index.of(Apply("wrap32", (value,)))


OPERATORS: dict[Operator, Callable[..., Index]] = {
    "floordiv": floordiv,
    "floormod": floormod,
    "truncdiv": _truncating("truncdiv", floordiv),
    "truncmod": _truncating("truncmod", floormod),
    "min": minimum,
    "max": maximum,
    "wrap32": wrap32,
}


def row_major_strides(shape: Sequence[Index]) -> list[Index]:
    return [math.prod(shape[axis + 1 :], start=ONE) for axis in range(len(shape))]


def linearize(indices: Sequence[Index], strides: Sequence[Index]) -> Index:
    """The offset of an element. Subscripts that came from `delinearize` recombine."""

    def without_remainder(atom: Atom) -> Index | Atom:
        if isinstance(atom, Apply) and atom.operator == "floormod":
            dividend, divisor = atom.operands
            return dividend - divisor * floordiv(dividend, divisor)
        return atom

    offset = total(index * stride for index, stride in zip(indices, strides, strict=True))
    return min(offset, offset.map_atoms(without_remainder), key=lambda index: index.size)


def delinearize(offset: Index, shape: Sequence[Index]) -> list[Index]:
    """The subscripts of the element at `offset` of a row-major array."""
    if not shape or ZERO in shape:
        return [ZERO] * len(shape)
    outermost = next((axis for axis, size in enumerate(shape) if size != ONE), len(shape) - 1)
    inner = []
    for size in reversed(shape[outermost + 1 :]):
        offset, remainder = (offset, ZERO) if size == ONE else _divide(offset, size)
        inner.append(remainder)
    return [*[ZERO] * outermost, offset, *reversed(inner)]
