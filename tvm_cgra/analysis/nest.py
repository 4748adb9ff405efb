"""A loop nest as statements with the times at which they run and the elements that they touch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from tvm import ir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.effects import Access
from tvm_cgra.analysis.polynomial import Monomial, Polynomial, subscripts
from tvm_cgra.analysis.sets import Loops, Map, NotAffine, Set, Space, Value, union
from tvm_cgra.ir.build import nothing, sequence, statements
from tvm_cgra.ir.visit import find_all


@dataclass(frozen=True, eq=False)
class Statement:
    """A store, or a loop or branch that is not affine and so stays in one piece."""

    stmt: tirx.Stmt
    position: int
    loops: Loops
    times: Set
    """When it runs: its place in the text and its loops' variables, in turns, outermost first."""


def depth_of(stmt: tirx.Stmt) -> int:
    inner = (depth_of(part) for body in effects.bodies_of(stmt) for part in statements(body))
    return isinstance(stmt, tirx.For) + max(inner, default=0)


class Nest:
    """The polyhedral model of a loop that holds only loads and stores."""

    def __init__(self, loop: tirx.For) -> None:
        self.loop = loop
        self.written = effects.writes(loop)
        loops = find_all(loop, tirx.For)
        self.variables = frozenset(inner.loop_var for inner in loops)
        sizes = find_all([effects.header_of(inner) for inner in loops], tirx.Var)
        self._rank = 2 * depth_of(loop)
        self.space = Space(self._rank, self.variables | self.written, sizes)
        self.statements: list[Statement] = []
        self._whole: set[int] = set()
        self._nodes = count()
        self._add(loop, {}, self.space.universe)
        self.conditions: list[ir.Expr] = []
        """What must hold at run time for the model to be true."""
        self.assumed = self.space.universe.params()
        """Sizes that include all those at which the conditions hold."""
        self._strides: dict[tuple[tirx.Var, int], list[Monomial]] = {}
        self._split_run_time_strides()

    def _add(self, stmt: tirx.Stmt, loops: Loops, times: Set) -> None:
        space, node = self.space, next(self._nodes)
        place = 2 * len(loops) - 1
        try:
            inner = self._inside(stmt, loops, node)
        except NotAffine:
            inner = []
        if inner:
            for body, (inner_loops, where) in zip(effects.bodies_of(stmt), inner, strict=False):
                for part in statements(body):
                    self._add(part, inner_loops, times.intersect(where))
            return
        for position in range(max(place, 0), self._rank):
            value = space.number(node if position == place else 0)
            times = times.intersect(space.dimension(position).eq_set(value))
        self._whole.add(node)
        self.statements.append(Statement(stmt, node, loops, times.coalesce()))

    def _inside(self, stmt: tirx.Stmt, loops: Loops, node: int) -> list[tuple[Loops, Set]]:
        """The loops and the added constraints for each body of `stmt`."""
        space = self.space
        if isinstance(stmt, tirx.IfThenElse):
            holds = space.where(stmt.condition, loops)
            return [(loops, holds), (loops, holds.complement())]
        if not isinstance(stmt, tirx.For):
            return []
        position = 2 * len(loops)
        var, start = space.dimension(position), Polynomial.of(stmt.min)
        where = var.ge_set(space.value(start, loops))
        where = where.intersect(var.lt_set(space.value(start + Polynomial.of(stmt.extent), loops)))
        if loops:
            where = where.intersect(space.dimension(position - 1).eq_set(space.number(node)))
        return [({**loops, stmt.loop_var: position}, where.coalesce())]

    def keeping(self, kept: Collection[Statement]) -> tirx.Stmt:
        """The nest with only those statements."""
        positions, nodes = {statement.position for statement in kept}, count()

        def prune(stmt: tirx.Stmt) -> tirx.Stmt:
            node = next(nodes)
            if node in self._whole:
                return stmt if node in positions else nothing()
            return effects.map_bodies(stmt, lambda body: sequence(map(prune, statements(body))))

        return prune(self.loop)

    def touched(self, statement: Statement, access: Access) -> Map:
        """From the statement's times to the elements that `access` may touch then."""
        values = []
        for axis, subscript in enumerate(subscripts(access)):
            strides = self._strides.get((effects.buffer_of(access), axis), [])
            values += [self._value(digit, statement) for digit in _digits(subscript, strides)]
        return self.space.relation(statement.times, values)

    def _value(self, polynomial: Polynomial, statement: Statement) -> Value | None:
        try:
            return self.space.value(polynomial, statement.loops)
        except NotAffine:
            return None

    def accesses(self, statement: Statement) -> Iterator[Access]:
        """The statement's accesses to the buffers that the nest writes."""
        found = find_all(statement.stmt, (ir.TensorLoad, tirx.BufferStore))
        return (access for access in found if effects.buffer_of(access) in self.written)

    def _split_run_time_strides(self) -> None:
        """Read `i*ld + j` as two subscripts, on condition that rows do not run into each other."""
        uses: dict[tuple[tirx.Var, int], list[tuple[Statement, Polynomial]]] = {}
        for statement in self.statements:
            for access in self.accesses(statement):
                for axis, subscript in enumerate(subscripts(access)):
                    key = (effects.buffer_of(access), axis)
                    uses.setdefault(key, []).append((statement, subscript))
        for key, found in uses.items():
            moving = [m for _, place in found for m, _ in place if any(map(self.space.varies, m))]
            steady = (tuple(atom for atom in m if not self.space.varies(atom)) for m in moving)
            strides = sorted(filter(None, dict.fromkeys(steady)), key=len, reverse=True)
            conditions = self._rows_apart(found, strides)
            if strides and conditions is not None:
                self._assume_first_row(found, strides)
                self._strides[key] = strides
                self.conditions += conditions

    def _assume_first_row(
        self, found: Sequence[tuple[Statement, Polynomial]], strides: list[Monomial]
    ) -> None:
        """Leave out the negative sizes that make a remainder loop start before row 0."""
        space, assumed = self.space, self.assumed
        for statement, subscript in found:
            row = self._value(_digits(subscript, strides)[0], statement)
            if row is not None:
                early = statement.times.intersect(row.lt_set(space.number(0))).params()
                if not statement.times.params().is_subset(early):
                    assumed = assumed.subtract(early)
        if not assumed.is_equal(self.assumed):
            self.assumed = assumed.coalesce()
            self.conditions.append(space.expr(self.assumed, space.universe.params()))

    def _rows_apart(
        self, found: Sequence[tuple[Statement, Polynomial]], strides: list[Monomial]
    ) -> list[ir.Expr] | None:
        """Conditions under which no digit spans as much as one step of the next."""
        space, conditions = self.space, []
        for level, (larger, smaller) in enumerate(pairwise([*strides, ()]), start=1):
            radix, rest = Polynomial([(larger, 1)]).divide(smaller)
            if rest:
                return None
            reached, limited = [], []
            for statement, subscript in found:
                digit = _digits(subscript, strides)[level]
                values = [self._value(x, statement) for x in (digit, digit + radix)]
                if any(value is None for value in values):
                    return None
                reached.append(space.relation(statement.times, values[:1]).range())
                limited.append(space.relation(statement.times, values[1:]).range())
            digits = union(reached).coalesce()
            overlapping = digits.lex_ge_set(union(limited).coalesce()).wrap().params()
            if not overlapping.is_empty():
                safe = digits.params().subtract(overlapping).gist(digits.params()).coalesce()
                conditions.append(space.expr(safe, space.universe.params()))
        return conditions


def _digits(subscript: Polynomial, strides: list[Monomial]) -> list[Polynomial]:
    digits = []
    for stride in strides:
        digit, subscript = subscript.divide(stride)
        digits.append(digit)
    return [*digits, subscript]
