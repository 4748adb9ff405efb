"""Turn elementwise nests into launches that use as many ports as the fabric can route."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.errors import CgraError, ScheduleError
from tvm_cgra.fabric import Device, map_graph
from tvm_cgra.ir.build import Bindings, counted, index, loop, marked, sequence, statements
from tvm_cgra.ir.linear import divide, divide_up, provably_equal, simplify, smallest, stride_of
from tvm_cgra.ir.visit import (
    constant_of,
    distinct,
    find_all,
    perfect_nest,
    rewrite,
    rewrite_marks,
    same,
    substitute,
    uses,
    written_buffers,
)
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.cuts import Cut
from tvm_cgra.target.lowering.dataflow import Dataflow, read_dataflow
from tvm_cgra.target.lowering.product import Axis
from tvm_cgra.target.lowering.streams import longest_stream, workspace
from tvm_cgra.target.plan import SPARE_BANKS

# Fuller fabrics seldom route at a token a cycle, and take the mapper long to find that out.
_MOST_PES_IN_USE = 0.75
_LONG_ROW = 64


def stream_elementwise(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    def stream(mark: tirx.AttrStmt) -> tirx.Stmt:
        nest = Nest.read(mark.body)
        staging: list[tirx.Stmt] = []
        if str(mark.value.value) != "interleaved":
            staging, nest = nest.with_shared_rows_staged(device)
        return sequence([*staging, nest.launches(device), marks.wait()])

    return func.with_body(rewrite_marks(func.body, marks.ELEMENTWISE, stream))


@dataclass(frozen=True, eq=False)
class Nest:
    """`body` over `outer`, `rows` and `words`. A launch streams the words of a few rows."""

    outer: list[Axis]
    rows: Axis
    words: Axis
    body: tirx.Stmt
    left_over: tuple[tirx.Stmt, ...] = ()
    """The elements that the host computes."""

    @staticmethod
    def read(nest: tirx.Stmt) -> Nest:
        loops, body = perfect_nest(nest)
        moving = [loop for loop in loops if constant_of(loop.extent) != 1] or loops[-1:]
        body = substitute(body, {loop.loop_var: index(0) for loop in loops if loop not in moving})
        axes = list(map(Axis.of, moving))
        stores = statements(body)
        along = [a for a in axes if all(constant_of(stride_of(s, a.var)) == 1 for s in stores)]
        if not along:
            raise ScheduleError("the fabric writes consecutive words, and no loop here does")
        words = along[-1]
        axes.remove(words)
        accesses = [*stores, *find_all(body, ir.TensorLoad)]
        while axes and all(_continues(access, words, axes[-1]) for access in accesses):
            joined = axes.pop()
            body = substitute(body, {joined.var: index(0)})
            accesses = [*statements(body), *find_all(body, ir.TensorLoad)]
            words = Axis(words.var, simplify(words.extent * joined.extent))
        if axes:
            return Nest(axes[:-1], axes[-1], words, body)
        if words.size is None or words.size < _LONG_ROW:
            return Nest([], Axis(tirx.Var("row", "int32"), index(1)), words, body)
        # Two halves of one long row can stream side by side.
        halves, half = Axis(tirx.Var("half", "int32"), index(2)), words.size // 2
        last = (substitute(body, {words.var: index(words.size - 1)}),) * (words.size % 2)
        body = substitute(body, {words.var: halves.var * half + words.var})
        return Nest([], halves, Axis(words.var, index(half)), body, last)

    def dataflow(self, lanes: int) -> Dataflow:
        rows = [self.rows.var + lane for lane in range(lanes)]
        return read_dataflow(self.launch(rows, index(0), self.words.extent).body)

    def lane_counts(self, device: Device) -> Iterator[int]:
        """How many rows might share a launch, most first."""
        for lanes in range(min(device.output_ports, self.rows.size or device.output_ports), 1, -1):
            flow = self.dataflow(lanes)
            operations = len(flow.graph.nodes) - len(flow.inputs) - len(flow.outputs)
            if (
                len(flow.inputs) <= device.input_ports
                and len(flow.outputs) <= device.output_ports
                and operations <= device.pes * _MOST_PES_IN_USE
            ):
                yield lanes
        yield 1

    def launches(self, device: Device) -> tirx.Stmt:
        counts = self.lane_counts(device)
        lanes = next(count for count in counts if count == 1 or self._routes(count, device))
        names = Bindings()
        pieces = self.pieces(device, names)

        def launch(rows: list[ir.Expr]) -> tirx.Stmt:
            return pieces.each(lambda first, count: self.launch(rows, first, count))

        def group(number: ir.Expr) -> list[ir.Expr]:
            return [number * lanes + lane for lane in range(lanes)]

        total = self.rows.extent
        whole = divide(total, lanes)
        if provably_equal(whole * lanes, total):
            nest = loop("rows", whole, lambda number: launch(group(number)))
        elif not uses(find_all(self.body, ir.TensorLoad), written_buffers(self.body)):
            # Writing the last row twice costs less than a configuration for the rows left over.
            nest = loop(
                "rows",
                divide_up(total, lanes),
                lambda number: launch(
                    [number * lanes, *(tirx.min(row, total - 1) for row in group(number)[1:])]
                ),
            )
        else:
            left = loop("row", total - whole * lanes, lambda row: launch([whole * lanes + row]))
            nest = sequence([loop("rows", whole, lambda number: launch(group(number))), left])
        for axis in reversed(self.outer):
            nest = counted(axis.var, axis.extent, nest)
        return names.before(nest, *self.left_over)

    def pieces(self, device: Device, names: Bindings) -> Cut:
        """A row, cut to what the stream registers reach."""
        limits = [longest_stream(stream.stride, device) for stream in self.dataflow(1).inputs]
        limit = smallest(longest_stream(1, device), *limits)
        return Cut.into("words", self.words.extent, limit, names)

    def shared_rows(self) -> list[ir.TensorLoad]:
        """The streams that every launch reads again."""
        others = [axis.var for axis in (*self.outer, self.rows)]
        loads = distinct(find_all(self.body, ir.TensorLoad))
        return [load for load in loads if uses(load, [self.words.var]) and not uses(load, others)]

    def with_shared_rows_staged(self, device: Device) -> tuple[list[tirx.Stmt], Nest]:
        """Copy shared rows into banks of their own, which leaves interleaved RAM to the rest."""
        shared = self.shared_rows()[:SPARE_BANKS]
        if not shared or self.words.size is None:
            return [], self
        word = self.words.var
        copies = [workspace(f"row{bank}", self.words.size, bank) for bank in range(len(shared))]
        stores = [
            tirx.BufferStore(copy, load.astype("int32"), [word])
            for copy, load in zip(copies, shared, strict=True)
        ]

        def from_copy(load: ir.TensorLoad) -> ir.Expr:
            found = [copy for copy, row in zip(copies, shared, strict=True) if same(row, load)]
            return tirx.BufferLoad(found[0], [word]).astype(load.ty) if found else load

        fill = Nest.read(counted(word, self.words.extent, sequence(stores))).launches(device)
        staged = replace(self, body=rewrite(self.body, ir.TensorLoad, from_copy))
        return [*map(tirx.AllocBuffer, copies), fill], staged

    def _routes(self, lanes: int, device: Device) -> bool:
        try:
            map_graph(self.dataflow(lanes).graph, device)
        except CgraError:
            return False
        return True

    def launch(self, rows: list[ir.Expr], first: ir.Expr, count: ir.Expr) -> tirx.AttrStmt:
        t = tirx.Var("t", "int32")
        lanes = [
            substitute(self.body, {self.rows.var: row, self.words.var: first + t}) for row in rows
        ]
        return marked(marks.LAUNCH, counted(t, count, sequence(lanes)))


def _continues(access: ir.TensorLoad | tirx.BufferStore, inner: Axis, outer: Axis) -> bool:
    """Whether a step of `outer` lands where a whole run of `inner` ends."""
    step, pitch = stride_of(access, inner.var), stride_of(access, outer.var)
    return step is not None and pitch is not None and provably_equal(pitch, step * inner.extent)
