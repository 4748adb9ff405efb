"""The values that a program computes, as a compiler sees them: each once, and sums opened up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tvm_cgra.target.cosim import costs

_MOST_TERMS = 12

Terms = tuple[tuple["Value", int], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of an operation, or an unknown that is in a register already."""

    number: int
    """Values count up in the order in which they were first met."""
    operation: str = ""
    operands: tuple[Value, ...] = ()
    """Those that must be in registers."""
    cycles: float = 0
    depth: int = 0
    """How deeply the innermost loop that changes it is nested. 0 if none does."""
    height: int = 0
    """The longest chain of operations that leads to it."""
    last_load: int = -1
    """The number of the latest load that it depends on."""
    expansion: Terms | None = None
    offset: int = 0

    @property
    def terms(self) -> Terms:
        """The value is `offset` plus these multiples of values that are not sums."""
        return ((self, 1),) if self.expansion is None else self.expansion

    @property
    def constant(self) -> int | None:
        return self.offset if self.expansion == () else None


class Values:
    """Makes values. The same operation on the same operands gives the same object."""

    def __init__(self) -> None:
        self._known: dict[object, Value] = {}

    def unknown(self, depth: int, *, cycles: float = 0, is_load: bool = False) -> Value:
        number = len(self._known)
        value = Value(number, cycles=cycles, depth=depth, last_load=number if is_load else -1)
        return self._known.setdefault(number, value)

    def constant(self, value: int) -> Value:
        return self._make("constant", (), costs.constant(value), (), value)

    def apply(self, operation: str, cycles: float, *operands: Value) -> Value:
        """Any operation that is not linear. A small constant at the end is an immediate."""
        if len(operands) > 1 and is_immediate(operands[-1]):
            return self._make(f"{operation} {operands[-1].offset}", operands[:-1], cycles)
        return self._make(operation, operands, cycles)

    def add(self, left: Value, right: Value, sign: int = 1, cycles: float = 1) -> Value:
        """`left + sign * right`."""
        if sign == 1 and (left.constant is not None, left.number) > (
            right.constant is not None,
            right.number,
        ):
            left, right = right, left
        if right.constant == 0:
            return left
        terms = _merged([*left.terms, *((atom, sign * factor) for atom, factor in right.terms)])
        operands = (left,) if is_immediate(right) else (left, right)
        return self._linear("add", operands, cycles, terms, left.offset + sign * right.offset)

    def multiply(self, left: Value, right: Value, cycles: float = 1) -> Value:
        if left.constant is not None:
            left, right = right, left
        if (factor := right.constant) is None:
            return self._make("multiply", tuple(sorted((left, right), key=_order)), cycles)
        if factor in (0, 1):
            return left if factor else right
        steps = costs.shifts_and_adds(factor)
        operands = (left, right) if steps is None else (left,)
        terms = tuple((atom, own * factor) for atom, own in left.terms)
        return self._linear("scale", operands, max(cycles, steps or 0), terms, left.offset * factor)

    def total(self, terms: Terms, offset: int = 0) -> Value:
        """A sum in the order that lets the most of it leave loops."""
        result = self.constant(0)
        for atom, factor in sorted(terms, key=lambda term: _order(term[0])):
            if atom.depth > 0 and offset:
                result, offset = self.add(result, self.constant(offset)), 0
            sign = -1 if factor < 0 else 1
            result = self.add(result, self.multiply(atom, self.constant(abs(factor))), sign)
        return self.add(result, self.constant(offset))

    def progression(self, value: Value, counter: Value) -> tuple[Value, Value] | None:
        """`value` where a loop's `counter` is 0, and its step, unless the step varies."""
        zero = self.constant(0)
        start, step = self.constant(value.offset), zero
        for atom, factor in value.terms:
            if atom.depth < counter.depth:
                parts = atom, zero
            elif atom is counter:
                parts = zero, self.constant(1)
            elif atom.operation == "multiply" and atom.operands[0].depth < counter.depth:
                fixed, varying = atom.operands
                if (inner := self.progression(varying, counter)) is None:
                    return None
                parts = self.multiply(fixed, inner[0]), self.multiply(fixed, inner[1])
            else:
                return None
            scale = self.constant(factor)
            start = self.add(start, self.multiply(parts[0], scale))
            step = self.add(step, self.multiply(parts[1], scale))
        return self.total(start.terms, start.offset), self.total(step.terms, step.offset)

    def _linear(
        self, operation: str, operands: tuple[Value, ...], cycles: float, terms: Terms, offset: int
    ) -> Value:
        if not terms:
            return self.constant(offset)
        if len(terms) == 1 and (terms[0][1], offset) == (1, 0):
            return terms[0][0]
        if len(terms) > _MOST_TERMS:
            return self._make(operation, operands, cycles)
        return self._make(operation, operands, cycles, terms, offset)

    def _make(
        self,
        operation: str,
        operands: tuple[Value, ...],
        cycles: float,
        terms: Terms | None = None,
        offset: int = 0,
    ) -> Value:
        key = (operation, operands, terms, offset)
        if key not in self._known:
            self._known[key] = Value(
                len(self._known),
                operation,
                operands,
                cycles,
                max((operand.depth for operand in operands), default=0),
                max((operand.height + 1 for operand in operands), default=0),
                max((operand.last_load for operand in operands), default=-1),
                terms,
                offset,
            )
        return self._known[key]


def is_immediate(value: Value) -> bool:
    return value.constant is not None and value.constant in costs.IMMEDIATES


def _order(value: Value) -> tuple[int, int]:
    return value.depth, value.number


def _merged(terms: Iterable[tuple[Value, int]]) -> Terms:
    factors: dict[Value, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    return tuple((atom, factors[atom]) for atom in sorted(factors, key=_order) if factors[atom])
