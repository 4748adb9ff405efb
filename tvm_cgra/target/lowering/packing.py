"""Copy operands into the workspace as words, each port's rows end to end."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.ir.build import counted, loop, marked, sequence, unrolled
from tvm_cgra.ir.linear import divide_up, smallest
from tvm_cgra.ir.visit import distinct, find_all, rewrite_marks, same, substitute
from tvm_cgra.ir.visit import marks as find_marks
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.product import Axis
from tvm_cgra.target.lowering.quadrants import Quadrants
from tvm_cgra.target.lowering.streams import word_load, workspace
from tvm_cgra.target.plan import Plan


def pack_operands(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def pack(body: tirx.Stmt, plan: Plan) -> tirx.Stmt:
        if plan.pack_b:
            body = rewrite_marks(body, marks.COLUMN_PANEL, lambda mark: _pack_b(mark, plan))
        if plan.pack_a:
            body = rewrite_marks(body, marks.QUADRANTS, lambda mark: _pack_a(mark, plan))
        return body

    return marks.rewrite_products(func, pack)


@dataclass(frozen=True, eq=False)
class _Copies:
    """One operand's values at `(axis, depth)`, by port, and the buffers that will hold them."""

    axis: Axis
    depth: Axis
    values: list[ir.Expr]
    buffers: list[tirx.Var]

    def position(self, row: ir.Expr, k: ir.Expr) -> ir.Expr:
        return row * self.depth.extent + k

    def instead_of(self, value: ir.Expr) -> ir.Expr:
        port = next(port for port, known in enumerate(self.values) if same(known, value))
        return tirx.BufferLoad(self.buffers[port], [self.position(self.axis.var, self.depth.var)])

    def fill(self, plan: Plan, rows: ir.Expr | None = None) -> tirx.Stmt:
        """Copy the operand; or its only row, `rows` times."""

        def copy(row: ir.Expr, k: ir.Expr) -> tirx.Stmt:
            place = {self.axis.var: row if rows is None else row * 0, self.depth.var: k}
            return sequence(
                tirx.BufferStore(buffer, substitute(value, place), [self.position(row, k)])
                for buffer, value in zip(self.buffers, self.values, strict=True)
            )

        extent = self.axis.extent if rows is None else rows
        loads = find_all(self.values, ir.TensorLoad)
        if plan.packer == "host" or any(word_load(load) is None for load in loads):
            depth = self.depth.extent
            nest = loop("row", extent, lambda row: unrolled("k", depth, lambda k: copy(row, k)))
        else:
            row, k = tirx.Var("row", "int32"), tirx.Var("k", "int32")
            nest = counted(row, extent, counted(k, self.depth.extent, copy(row, k)))
            nest = marks.elementwise(nest)
        return sequence([*map(tirx.AllocBuffer, self.buffers), nest])

    def repeat_start(self, extra_rows: ir.Expr) -> tirx.Stmt:
        """Continue each copy with its own first rows, as often as it takes."""
        size = self.axis.extent * self.depth.extent
        extra = self.depth.extent * extra_rows

        def lap(number: ir.Expr) -> tirx.Stmt:
            word = tirx.Var("word", "int32")
            copies = [
                tirx.BufferStore(copy, tirx.BufferLoad(copy, [word]), [(number + 1) * size + word])
                for copy in self.buffers
            ]
            count = smallest(size, extra - number * size)
            return marks.elementwise(counted(word, count, sequence(copies)))

        return loop("lap", divide_up(extra_rows, self.axis.extent), lap)


def _pack_a(mark: tirx.AttrStmt, plan: Plan) -> tirx.Stmt:
    panel = Quadrants.from_nest(mark)
    values = distinct(term.a for term in panel.terms.values())
    buffers = [workspace(f"packed_a{port}", plan.a_words) for port in range(len(values))]
    copies = _Copies(panel.row, panel.depth, values, buffers)
    terms = {total: tirx.Mul(copies.instead_of(t.a), t.b) for total, t in panel.terms.items()}
    return sequence([copies.fill(plan), replace(panel, terms=terms).to_nest()])


def _pack_b(column_panel: tirx.AttrStmt, plan: Plan) -> tirx.Stmt:
    (mark,) = find_marks(column_panel, marks.QUADRANTS)
    panel = Quadrants.from_nest(mark)
    values = distinct(term.b for term in panel.terms.values())
    buffers = [
        workspace(f"packed_b{port}", plan.b_words, port if port < plan.own_banks else None)
        for port in range(len(values))
    ]
    copies = _Copies(panel.column, panel.depth, values, buffers)
    port_rows = column_panel.value
    if plan.order != "cyclic":
        fill = copies.fill(plan)
    elif panel.column.size == 1:
        fill = copies.fill(plan, port_rows)
    else:
        fill = sequence([copies.fill(plan), copies.repeat_start(port_rows - 1)])
    terms = {total: tirx.Mul(t.a, copies.instead_of(t.b)) for total, t in panel.terms.items()}
    packed = replace(panel, terms=terms).to_nest()
    body = rewrite_marks(column_panel.body, marks.QUADRANTS, lambda _: packed)
    return marked(marks.COLUMN_PANEL, sequence([fill, body]), port_rows)
