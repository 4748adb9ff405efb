"""Subscripts and bounds as polynomials, so that they can be compared and taken apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.ir.build import index
from tvm_cgra.ir.visit import dtype_of, same

INDEX_TYPES = ("int32", "int64")
_MAX_TERMS = 256


class Atom:
    """A variable, or an integer expression that is no sum or product. Equal by structure."""

    def __init__(self, expr: ir.Expr) -> None:
        self.expr = expr
        self._hash = tvm_ffi.structural_hash(expr)
        self.order = (str(expr.name) if isinstance(expr, tirx.Var) else "", self._hash)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self._hash == other._hash and same(self.expr, other.expr)


Monomial = tuple[Atom, ...]


class Polynomial:
    """A sum of integer multiples of products of atoms."""

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: value for monomial, value in total.items() if value}

    @staticmethod
    def of(expr: ir.Expr | int) -> Polynomial:
        """`expr` multiplied out. Index arithmetic is taken not to overflow."""
        if isinstance(expr, int | tirx.IntImm):
            return Polynomial([((), expr if isinstance(expr, int) else int(expr.value))])
        if dtype_of(expr) in INDEX_TYPES:
            match expr:
                case tirx.Add():
                    return Polynomial.of(expr.a) + Polynomial.of(expr.b)
                case tirx.Sub():
                    return Polynomial.of(expr.a) - Polynomial.of(expr.b)
                case tirx.Mul():
                    left, right = Polynomial.of(expr.a), Polynomial.of(expr.b)
                    if len(left.terms) * len(right.terms) <= _MAX_TERMS:
                        return left * right
                case tirx.Cast() if dtype_of(expr.value) in INDEX_TYPES:
                    return Polynomial.of(expr.value)
        return Polynomial([((Atom(expr),), 1)])

    def __iter__(self) -> Iterator[tuple[Monomial, int]]:
        return iter(self.terms.items())

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self, *other])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        factor = Polynomial.of(other) if isinstance(other, int) else other
        return Polynomial(
            (tuple(sorted(left + right, key=lambda atom: atom.order)), a * b)
            for left, a in self
            for right, b in factor
        )

    @property
    def constant(self) -> int | None:
        """The value, if no atom is left."""
        return None if any(self.terms.keys() - {()}) else self.terms.get((), 0)

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def divide(self, divisor: Monomial) -> tuple[Polynomial, Polynomial]:
        """The quotient of the terms that hold `divisor`, and the other terms."""
        quotient, rest = [], []
        for monomial, coefficient in self:
            if Counter(divisor) <= Counter(monomial):
                left = Counter(monomial) - Counter(divisor)
                quotient.append((tuple(left.elements()), coefficient))
            else:
                rest.append((monomial, coefficient))
        return Polynomial(quotient), Polynomial(rest)

    def expr(self) -> ir.Expr:
        """The polynomial as an int32 expression."""
        total = None
        for monomial, coefficient in sorted(self, key=lambda term: (term[1] < 0, not term[0])):
            factors = [as_index(atom.expr) for atom in monomial]
            size = coefficient if total is None else abs(coefficient)
            if size != 1 or not factors:
                factors.append(index((size + 2**31) % 2**32 - 2**31))
            term = reduce(tirx.Mul, factors)
            join = tirx.Add if coefficient > 0 else tirx.Sub
            total = term if total is None else join(total, term)
        return index(0) if total is None else total


def as_index(expr: ir.Expr) -> ir.Expr:
    return expr if dtype_of(expr) == "int32" else tirx.Cast("int32", expr)


def subscripts(access: ir.TensorLoad | tirx.BufferStore) -> list[Polynomial]:
    return [Polynomial.of(subscript) for subscript in access.indices]
