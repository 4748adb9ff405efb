"""One operand of a panel, and its place in the workspace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.ir.build import index, loop, sequence
from tvm_cgra.ir.visit import same, substitute
from tvm_cgra.target.lowering.fields import Side
from tvm_cgra.target.lowering.product import Axis
from tvm_cgra.target.lowering.runs import Run
from tvm_cgra.target.lowering.streams import element_of


@dataclass(frozen=True, eq=False)
class Copies:
    """The values at `(axis, depth)`, by port, and the buffers that will hold them."""

    axis: Axis
    depth: Axis
    words: ir.Expr
    """The length of a packed row."""
    values: Sequence[ir.Expr]
    buffers: Sequence[tirx.Var]
    side: Side | None
    """None where each element has a word to itself."""
    parts: int
    """See `parts_of_row`."""

    @property
    def bits(self) -> int:
        """The width of the operand's elements."""
        return element_of(self.values[0]).bits

    def buffer_of(self, value: ir.Expr) -> tirx.Var:
        return next(b for b, v in zip(self.buffers, self.values, strict=True) if same(v, value))

    def instead_of(self, value: ir.Expr) -> ir.Expr:
        position = self.axis.var * self.words + self.depth.var
        return tirx.BufferLoad(self.buffer_of(value), [position])

    def row_sum(self, buffer: tirx.Var, row: ir.Expr) -> ir.TensorLoad:
        """Where a row's sum is kept: at the end of its buffer."""
        return tirx.BufferLoad(buffer, [buffer.ty.shape[0] - self.axis.extent + row])

    def with_only_row_repeated(self, rows: ir.Expr) -> Copies:
        values = [substitute(value, {self.axis.var: index(0)}) for value in self.values]
        return replace(self, axis=Axis(self.axis.var, rows), values=values)

    def by_ports(self, ports: int) -> list[Copies]:
        """The same copies in parts of at most `ports` ports."""
        parts = (slice(first, first + ports) for first in range(0, len(self.buffers), ports))
        return [replace(self, values=self.values[p], buffers=self.buffers[p]) for p in parts]

    def stores(
        self, run: Run, part: ir.Expr, row: ir.Expr, t: ir.Expr, *, from_bits: bool = False
    ) -> tirx.Stmt:
        """The stores of one word of a run, for each port."""

        def word(value: ir.Expr) -> ir.Expr:
            depths = (start + part + t * run.step for start in run.starts)
            elements = [substitute(value, {self.axis.var: row, self.depth.var: k}) for k in depths]
            if self.side is None:
                return elements[0]
            return self.side.word_from_bits(elements) if from_bits else self.side.word(elements)

        position = row * self.words + run.first_word + part * run.count + t
        return sequence(
            tirx.BufferStore(buffer, word(value), [position])
            for buffer, value in zip(self.buffers, self.values, strict=True)
        )

    def nest(self, run: Run) -> tirx.Stmt:
        """All of a run's stores, as a perfect nest for the fabric."""
        row, t = tirx.Var("row", "int32"), tirx.Var("k", "int32")

        def rows(part: ir.Expr) -> tirx.Stmt:
            words = Axis(t, run.count).around(self.stores(run, part, row, t, from_bits=True))
            return Axis(row, self.axis.extent).around(words)

        return loop("part", run.parts, rows)
