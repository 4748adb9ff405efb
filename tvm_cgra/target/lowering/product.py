"""An offloaded product, as the first passes read and write it.

for i, j:
    C[i, j] = start
    for k:
        C[i, j] += scale * (a * b)
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.ir.build import counted, sequence
from tvm_cgra.ir.visit import constant_of, perfect_nest


@dataclass(frozen=True, eq=False)
class Axis:
    var: tirx.Var
    extent: ir.Expr
    """At least 1."""
    bound: int | None = None
    """What a run-time extent is known not to exceed."""

    @property
    def size(self) -> int | None:
        """The extent, where it is known before the program runs."""
        return constant_of(self.extent)

    def around(self, body: tirx.Stmt) -> tirx.Stmt:
        # TVM drops a loop that runs once unless it has an annotation.
        notes = {"keep": 1} if self.size == 1 else {}
        notes |= {"bound": self.bound} if self.bound else {}
        return counted(self.var, self.extent, body, **notes)

    @staticmethod
    def of(loop: tirx.For) -> Axis:
        bound = loop.annotations.get("bound")
        return Axis(loop.loop_var, loop.extent, None if bound is None else int(bound))


@dataclass(frozen=True, eq=False)
class Product:
    row: Axis
    column: Axis
    depth: Axis
    output: ir.TensorLoad
    start: ir.Expr
    """What an element starts from. Of the output it reads that element alone, if any."""
    scale: ir.Expr
    a: ir.Expr
    b: ir.Expr
    """Loads with linear subscripts, widened to the output's type."""

    @property
    def is_static(self) -> bool:
        return all(axis.size for axis in (self.row, self.column, self.depth))

    def transposed(self) -> Product:
        return replace(self, row=self.column, column=self.row, a=self.b, b=self.a)

    def to_nest(self) -> tirx.Stmt:
        def store(value: ir.Expr) -> tirx.Stmt:
            return tirx.BufferStore(self.output.source, value, self.output.indices)

        term = tirx.Mul(self.scale, tirx.Mul(self.a, self.b))
        sums = self.depth.around(store(tirx.Add(self.output, term)))
        return self.row.around(self.column.around(sequence([store(self.start), sums])))

    @staticmethod
    def from_nest(nest: tirx.Stmt) -> Product:
        loops, element = perfect_nest(nest)
        start, sums = element.seq
        row, column, depth = map(Axis.of, (*loops, sums))
        output, term = sums.body.value.a, sums.body.value.b
        return Product(row, column, depth, output, start.value, term.a, term.b.a, term.b.b)
