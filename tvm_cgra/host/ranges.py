"""Bounds on integer expressions that stay true when arithmetic wraps, unlike TVM's."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

from tvm import ir, tirx

from tvm_cgra.host.scalars import type_of

Range = tuple[int, int]
"""The least and the greatest value."""

_MONOTONIC: dict[type, Any] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Min: min,
    tirx.Max: max,
}
_QUOTIENTS: dict[type, Any] = {
    tirx.FloorDiv: operator.floordiv,
    tirx.Div: lambda a, b: a // b if a >= 0 else -(-a // b),
}
_UNKNOWN_TRIPS = 1 << 12
"""The guess for a loop whose extent has no useful bound."""


class Ranges:
    """The ranges of variables, and of the elements of buffers, met so far."""

    def __init__(self, values: Mapping[tirx.Var, int] | None = None) -> None:
        self._known = {var: (value, value) for var, value in (values or {}).items()}
        self._memo: dict[ir.Expr, Range] = {}

    def assume(self, var: tirx.Var, bounds: Range) -> None:
        self._known[var] = bounds
        self._memo.clear()

    def enter(self, stmt: tirx.For | tirx.Bind) -> None:
        """Learn the range of the variable that `stmt` defines."""
        if isinstance(stmt, tirx.For):
            (first, last), most = self.of(stmt.min), self.of(stmt.extent)[1]
            self.assume(stmt.loop_var, (first, max(first, last + most - 1)))
        elif isinstance(stmt.var.ty, ir.PrimType) and not type_of(stmt.var).is_float:
            self.assume(stmt.var, self.of(stmt.value))

    def of(self, expr: ir.Expr) -> Range:
        if isinstance(expr, tirx.IntImm):
            return int(expr.value), int(expr.value)
        return self._within_type(expr) or type_of(expr).limits

    def value(self, expr: ir.Expr) -> int | None:
        """The only value that `expr` can have."""
        least, greatest = self.of(expr)
        return least if least == greatest else None

    def fits(self, expr: ir.Expr) -> bool:
        """Whether the outermost operation of `expr` cannot overflow."""
        return self._within_type(expr) is not None

    def _within_type(self, expr: ir.Expr) -> Range | None:
        bounds = self._memo.get(expr) or self._unwrapped(expr)
        if bounds is None:
            return None
        self._memo[expr] = bounds
        least, greatest = type_of(expr).limits
        return bounds if least <= bounds[0] and bounds[1] <= greatest else None

    def _unwrapped(self, expr: ir.Expr) -> Range | None:
        kind = type(expr)
        if kind in _MONOTONIC:
            return _corners(_MONOTONIC[kind], self.of(expr.a), self.of(expr.b))
        match expr:
            case tirx.Var():
                return self._known.get(expr)
            case ir.TensorLoad():
                return self._known.get(expr.source)
            case tirx.Cast() if not type_of(expr.value).is_float:
                return self.of(expr.value)
            case tirx.Select():
                values = (*self.of(expr.true_value), *self.of(expr.false_value))
                return min(values), max(values)
            case tirx.FloorDiv() | tirx.Div() if (divisor := self.of(expr.b))[0] > 0:
                return _corners(_QUOTIENTS[kind], self.of(expr.a), divisor)
            case tirx.FloorMod() | tirx.Mod() if (divisor := self.of(expr.b))[0] > 0:
                least, greatest = self.of(expr.a)
                if least < 0:
                    return (0 if kind is tirx.FloorMod else 1 - divisor[1]), divisor[1] - 1
                if least == greatest and divisor[0] == divisor[1]:
                    return least % divisor[0], least % divisor[0]
                return 0, min(greatest, divisor[1] - 1)
        return None

    def walk(self, stmt: tirx.Stmt, runs: int = 1) -> Iterator[tuple[tirx.Stmt, int]]:
        """Each statement of a body without blocks, and about how often it runs.

        While a statement is being yielded, the ranges are those of its place.
        """
        yield stmt, runs
        match stmt:
            case tirx.SeqStmt():
                for part in stmt.seq:
                    yield from self.walk(part, runs)
            case tirx.Bind():
                self.enter(stmt)
            case tirx.For():
                least, most = self.of(stmt.extent)
                self.enter(stmt)
                trips = most if most - least < 1 << 24 else _UNKNOWN_TRIPS
                yield from self.walk(stmt.body, runs * max(0, trips))
            case tirx.While():
                yield from self.walk(stmt.body, runs * _UNKNOWN_TRIPS)
            case tirx.AttrStmt():
                yield from self.walk(stmt.body, runs)
            case tirx.IfThenElse():
                yield from self.walk(stmt.then_case, runs)
                if stmt.else_case is not None:
                    yield from self.walk(stmt.else_case, runs)

    def work(self, body: tirx.Stmt) -> int:
        """About how many stores `body` executes."""
        return sum(runs for stmt, runs in self.walk(body) if isinstance(stmt, tirx.BufferStore))

    def least_work(self, stmt: tirx.Stmt) -> int:
        """How many stores `stmt` executes for certain."""
        match stmt:
            case tirx.SeqStmt():
                return sum(map(self.least_work, stmt.seq))
            case tirx.AttrStmt():
                return self.least_work(stmt.body)
            case tirx.Bind():
                self.enter(stmt)
            case tirx.For():
                step = 1 if stmt.step is None else max(1, self.of(stmt.step)[1])
                trips = max(0, self.of(stmt.extent)[0]) // step
                self.enter(stmt)
                return trips * self.least_work(stmt.body)
        return int(isinstance(stmt, tirx.BufferStore))


def _corners(operation: Any, left: Range, right: Range) -> Range:
    values = [operation(a, b) for a in left for b in right]
    return min(values), max(values)
