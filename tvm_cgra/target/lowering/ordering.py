"""Put a panel's dot products in the order of launches, and leave the rest to the host.

A port streams consecutive rows, so one launch yields a diagonal of the panel.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

from tvm import ir, tirx

from tvm_cgra.ir.build import (
    Bindings,
    counted,
    index,
    loop,
    marked,
    nothing,
    sequence,
    statements,
    value_of,
)
from tvm_cgra.ir.linear import divide, divide_up, largest, simplify, smallest
from tvm_cgra.ir.visit import find_all, rewrite, rewrite_marks, substitute
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.quadrants import Quadrants
from tvm_cgra.target.plan import Plan


def order_launches(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def order(body: tirx.Stmt, plan: Plan) -> tirx.Stmt:
        return rewrite_marks(
            body, marks.QUADRANTS, lambda mark: _order(Quadrants.from_nest(mark), plan)
        )

    return marks.rewrite_products(func, order)


def _order(panel: Quadrants, plan: Plan) -> tirx.Stmt:
    scope = "global.bank2" if plan.has_sums_bank else "global.interleaved"
    # An odd pitch spreads the ports' simultaneous writes over the banks.
    shape = (len(panel.terms), plan.panel_rows | 1)
    sums = tirx.decl_buffer(shape, "int32", "sums", scope=scope)
    rounds = _Rounds(panel, sums, max(plan.rows, plan.columns) - 1)
    orders = {"tiles": rounds.tiles, "diagonals": rounds.diagonals, "cyclic": rounds.cyclic}
    # The diagonals of a single row are its tiles, whose sums need no differences.
    order = "tiles" if plan.panel_rows == 1 else plan.order
    return sequence([tirx.AllocBuffer(rounds.sums), orders[order]()])


@dataclass(frozen=True, eq=False)
class _Rounds:
    panel: Quadrants
    sums: tirx.Var
    most_repeats: int
    """The most rows, or columns, that a port shares with the port before it."""

    def tiles(self) -> tirx.Stmt:
        """One launch for each row and column, which lets the operands have any strides."""

        def tile(row: ir.Expr, column: ir.Expr) -> list[tirx.Stmt]:
            launch = self._launch(row, column, index(1))
            return [launch, self._collect(index(0), row, column)]

        rows, columns = self.panel.row, self.panel.column
        if rows.size == 1:
            return self._each_round(columns.extent, lambda c, _: tile(index(0), c))
        return loop(
            "c", columns.extent, lambda c: self._each_round(rows.extent, lambda r, _: tile(r, c))
        )

    def diagonals(self) -> tirx.Stmt:
        """From the longest outward, so that sizes repeat and little is left to collect last."""
        rows, columns = self.panel.row.extent, self.panel.column.extent
        count = simplify(rows + columns - 1)

        def diagonal(number: ir.Expr, names: Bindings) -> list[tirx.Stmt]:
            distance = (number + 1) >> 1
            outward = tirx.Select(tirx.EQ(number & 1, index(0)), -distance, distance)
            shift = names.name("shift", divide(count - 1, 2) - (rows - 1) + outward)
            row = names.name("row", largest(-shift, 0))
            column = names.name("column", shift + row)
            length = names.name("length", smallest(rows - row, columns - column))
            collect = self._collect_run(length, index(0), row, column)
            return [self._launch(row, column, length), collect]

        return self._each_round(count, diagonal)

    def cyclic(self) -> tirx.Stmt:
        """Diagonals that wrap round, all of one length, over a copy of B that repeats its start."""
        rows, columns = self.panel.row.extent, self.panel.column.extent

        def lap(number: ir.Expr, shift: ir.Expr) -> tirx.Stmt:
            names = Bindings()
            wrap = number * columns - shift
            first = names.name("first", largest(wrap, 0))
            length = smallest(wrap + columns, rows) - first
            return names.before(self._collect_run(length, first, first, first - wrap))

        def diagonal(shift: ir.Expr, _: Bindings) -> list[tirx.Stmt]:
            if self.panel.column.size == 1:
                collect = loop("t", rows, lambda t: self._collect(t, t, index(0)))
            else:
                laps = divide_up(rows + columns - 1, columns)
                collect = loop("lap", laps, lambda number: lap(number, shift))
            return [self._launch(index(0), shift, rows), collect]

        return self._each_round(columns, diagonal)

    def _each_round(
        self, count: ir.Expr, body: Callable[[ir.Expr, Bindings], list[tirx.Stmt]]
    ) -> tirx.Stmt:
        def one_round(number: ir.Expr) -> tirx.Stmt:
            names = Bindings()
            launch, collect = body(number, names)
            return names.before(launch, marks.wait(), marked(marks.COLLECT, collect))

        return marked(marks.ROUNDS, loop("round", count, one_round))

    def _launch(self, row: ir.Expr, column: ir.Expr, length: ir.Expr) -> tirx.Stmt:
        t = tirx.Var("t", "int32")
        stores = [
            tirx.BufferStore(self.sums, value_of(total), [index(port), t])
            for port, total in enumerate(self.panel.terms)
        ]
        step = self._at(sequence([*self.panel.dot_products(), *stores]), row + t, column + t)
        totals = map(tirx.AllocBuffer, self.panel.terms)
        return marked(marks.LAUNCH, sequence([*totals, counted(t, length, step)]))

    def _collect_run(
        self, length: ir.Expr, position: ir.Expr, row: ir.Expr, column: ir.Expr
    ) -> tirx.Stmt:
        """Store the results along a diagonal. Only its first few can be repeats, or need a test."""

        def run(rounds: _Rounds, first: ir.Expr, count: ir.Expr) -> tirx.Stmt:
            at = [simplify(start + first) for start in (position, row, column)]
            return loop("t", count, lambda t: rounds._collect(*(start + t for start in at)))

        finish = self.panel.finish
        if not find_all(finish, tirx.IfThenElse):
            return run(self, index(0), length)
        untested = rewrite(finish, tirx.IfThenElse, lambda test: test.then_case)
        rest = replace(self, panel=replace(self.panel, finish=untested))
        repeats = index(self.most_repeats)
        head = run(self, index(0), smallest(length, repeats))
        return sequence([head, run(rest, repeats, length - repeats)])

    def _collect(self, position: ir.Expr, row: ir.Expr, column: ir.Expr) -> tirx.Stmt:
        sums = {total: tirx.Var("sum", "int32") for total in self.panel.terms}
        loads = [
            tirx.Bind(name, tirx.BufferLoad(self.sums, [index(port), position]))
            for port, name in enumerate(sums.values())
        ]
        finish = rewrite(self.panel.finish, ir.TensorLoad, lambda load: sums.get(load.source, load))
        steps = statements(self._at(finish, row, column))
        named, stores = steps[: -len(loads)], steps[-len(loads) :]
        # Each sum is loaded before the last is stored, so that no use waits for its load. A C
        # compiler cannot know that the two never meet. Loading further ahead runs out of registers.
        pairs = zip([*loads[1:], nothing()], stores, strict=True)
        return sequence([*named, loads[0], *chain.from_iterable(pairs)])

    def _at(self, stmt: tirx.Stmt, row: ir.Expr, column: ir.Expr) -> tirx.Stmt:
        return substitute(stmt, {self.panel.row.var: row, self.panel.column.var: column})
