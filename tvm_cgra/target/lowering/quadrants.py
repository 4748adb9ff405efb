"""A panel of a product with its rows and columns dealt to the input ports.

for r, c:
    sum = 0                          for each pair of an A port and a B port
    for k:
        sum += a(r, k) * b(c, k)     likewise
    finish                           names any shared values, then stores each pair's element
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.ir.build import assign, marked, sequence, statements, value_of
from tvm_cgra.ir.visit import perfect_nest
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.product import Axis


@dataclass(frozen=True, eq=False)
class Quadrants:
    row: Axis
    column: Axis
    depth: Axis
    terms: dict[tirx.Var, ir.Expr]
    """What each sum adds at each step of the depth."""
    finish: tirx.Stmt

    def dot_products(self) -> list[tirx.Stmt]:
        """The statements that leave the sums for one `r` and `c`."""
        steps = [assign(total, value_of(total) + term) for total, term in self.terms.items()]
        return [
            *(assign(total, 0) for total in self.terms),
            self.depth.around(sequence(steps)),
        ]

    def to_nest(self) -> tirx.Stmt:
        element = sequence([*self.dot_products(), self.finish])
        nest = self.row.around(self.column.around(element))
        return marked(marks.QUADRANTS, sequence([*map(tirx.AllocBuffer, self.terms), nest]))

    @staticmethod
    def from_nest(mark: tirx.AttrStmt) -> Quadrants:
        *totals, nest = statements(mark.body)
        loops, element = perfect_nest(nest)
        sums, *finish = statements(element)[len(totals) :]
        row, column, depth = map(Axis.of, (*loops, sums))
        terms = {step.buffer: step.value.b for step in statements(sums.body)}
        return Quadrants(row, column, depth, terms, sequence(finish))
