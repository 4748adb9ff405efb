"""Copy operands into the workspace as words, each port's rows end to end."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.build import Bindings, index, marked, sequence
from tvm_cgra.ir.visit import constant_of, distinct, find_marks, rewrite, rewrite_marks
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.fields import Fields, pes_for_fields
from tvm_cgra.target.lowering.packing.copies import Copies
from tvm_cgra.target.lowering.packing.filling import fill, repeat_start
from tvm_cgra.target.lowering.packing.row_sums import RowSums, sum_rows
from tvm_cgra.target.lowering.product import Axis
from tvm_cgra.target.lowering.quadrants import Quadrants
from tvm_cgra.target.lowering.runs import parts_of_row, words_of_row
from tvm_cgra.target.lowering.streams import WORD_BITS, workspace
from tvm_cgra.target.plan import Plan

__all__ = ["check_packing", "pack_operands"]


def check_packing(a: ir.Expr, b: ir.Expr, plan: Plan, device: Device) -> None:
    """Raise a ScheduleError if two factors cannot be packed as `plan` says."""
    if plan.packer == "dma" and device.dma_base is None:
        raise ScheduleError(f"the plan's packer is dma, and {device.name} has no [dma] section")
    if plan.per_word > 1:
        Fields.of(a, b, plan.per_word)
        if (needed := pes_for_fields(plan)) > device.pes:
            raise ScheduleError(
                f"the plan's sums over packed words take {needed} PEs, "
                f"and {device.name} has {device.pes}"
            )


def pack_operands(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    def pack(body: tirx.Stmt, plan: Plan) -> tirx.Stmt:
        return rewrite_marks(body, marks.COLUMN_PANEL, lambda mark: _pack(mark, plan, device))

    return marks.rewrite_products(func, pack)


def _pack(column_panel: tirx.AttrStmt, plan: Plan, device: Device) -> tirx.Stmt:
    (mark,) = find_marks(column_panel, marks.QUADRANTS)
    panel, names, port_rows = Quadrants.from_nest(mark), Bindings(), column_panel.value
    a_values = distinct(term.a for term in panel.terms.values())
    b_values = distinct(term.b for term in panel.terms.values())
    fields = Fields.of(a_values[0], b_values[0], plan.per_word) if plan.per_word > 1 else None
    words = panel.depth.extent
    if plan.per_word > 1:
        words = names.name("words", words_of_row(words, plan.per_word))

    a_buffers = [workspace(f"packed_a{port}", plan.a_words) for port in range(len(a_values))]
    b_buffers = [
        workspace(f"packed_b{port}", plan.b_words, port if port < plan.own_banks else None)
        for port in range(len(b_values))
    ]
    parts = parts_of_row([a_values[0], b_values[0]], panel.depth.var, plan)
    sides = (fields.a, fields.b) if fields else (None, None)
    a = Copies(panel.row, panel.depth, words, a_values, a_buffers, sides[0], parts)
    b = Copies(panel.column, panel.depth, words, b_values, b_buffers, sides[1], parts)
    before_a = [*map(tirx.AllocBuffer, a_buffers), fill(a, plan, device)] if plan.pack_a else []
    before_b = _fill_b(b, port_rows, plan, device) if plan.pack_b else []

    if fields is None:
        terms = {
            total: tirx.Mul(
                a.instead_of(term.a) if plan.pack_a else term.a,
                b.instead_of(term.b) if plan.pack_b else term.b,
            )
            for total, term in panel.terms.items()
        }
        panel = replace(panel, terms=terms)
    else:
        # sum (a + ca)(b + cb) = sum a b + cb sum a + ca sum b + K ca cb
        constant = panel.depth.extent * (fields.a.centre * fields.b.centre) - words * fields.excess
        for copies, other, before in ((a, fields.b, before_a), (b, fields.a, before_b)):
            if other.centre:
                before.append(sum_rows(RowSums(copies, fields, other, constant), plan, device))
                constant = index(0)
        panel = _over_fields(panel, a, b, fields, constant)
    packed = sequence([*before_a, panel.to_nest()])
    body = rewrite_marks(column_panel.body, marks.QUADRANTS, lambda _: packed)
    return marked(marks.COLUMN_PANEL, names.before(*before_b, body), port_rows)


def _fill_b(b: Copies, port_rows: ir.Expr, plan: Plan, device: Device) -> list[tirx.Stmt]:
    allocations = list(map(tirx.AllocBuffer, b.buffers))
    if plan.order != "cyclic":
        return [*allocations, fill(b, plan, device)]
    if b.axis.size == 1 and b.bits == WORD_BITS:
        return [*allocations, fill(b.with_only_row_repeated(port_rows), plan, device)]
    return [*allocations, fill(b, plan, device), repeat_start(b, port_rows - 1)]


def _over_fields(
    panel: Quadrants, a: Copies, b: Copies, fields: Fields, constant: ir.Expr
) -> Quadrants:
    """The panel as sums over words, to which its finish adds any row sums and `constant`."""
    # Loaded first, since a C compiler would load them again after each store to C.
    row_sums = Bindings()

    def corrected(total: ir.TensorLoad) -> ir.Expr:
        if total.source not in panel.terms:
            return total
        term, value = panel.terms[total.source], total
        for copies, factor, other in ((a, term.a, fields.b), (b, term.b, fields.a)):
            if other.centre:
                row_sum = copies.row_sum(copies.buffer_of(factor), copies.axis.var)
                value = tirx.Add(value, row_sums.name("row_sum", row_sum))
        return value if constant_of(constant) == 0 else tirx.Add(value, constant)

    terms = {
        total: fields.term(a.instead_of(term.a), b.instead_of(term.b))
        for total, term in panel.terms.items()
    }
    finish = row_sums.before(rewrite(panel.finish, ir.TensorLoad, corrected))
    return replace(panel, depth=Axis(panel.depth.var, a.words), terms=terms, finish=finish)
