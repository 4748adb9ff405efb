"""One operand of a panel, and its place in the workspace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.ir.build import index, sequence
from tvm_cgra.ir.visit import find_all, same, substitute
from tvm_cgra.target.lowering.fields import Run, Side
from tvm_cgra.target.lowering.product import Axis
from tvm_cgra.target.lowering.streams import word_load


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

    @property
    def copies_words(self) -> bool:
        return all(word_load(load) is not None for load in find_all(self.values, ir.TensorLoad))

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

    def stores(self, run: Run, row: ir.Expr, t: ir.Expr, *, from_bits: bool = False) -> tirx.Stmt:
        """The stores of word `t` of a run, for each port."""

        def word(value: ir.Expr) -> ir.Expr:
            elements = [
                substitute(value, {self.axis.var: row, self.depth.var: start + t * run.step})
                for start in run.starts
            ]
            if self.side is None:
                return elements[0]
            return self.side.word_from_bits(elements) if from_bits else self.side.word(elements)

        return sequence(
            tirx.BufferStore(buffer, word(value), [row * self.words + run.first_word + t])
            for buffer, value in zip(self.buffers, self.values, strict=True)
        )

    def nest(self, run: Run, *, from_bits: bool = False) -> tirx.Stmt:
        """All of a run's stores, as a perfect nest."""
        row, t = Axis(tirx.Var("row", "int32"), self.axis.extent), tirx.Var("k", "int32")
        stores = self.stores(run, row.var, t, from_bits=from_bits)
        return row.around(Axis(t, run.count).around(stores))
