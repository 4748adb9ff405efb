"""The sums of packed rows, which make up for the centring of the other operand."""

from __future__ import annotations

from contextlib import suppress

from tvm import ir, tirx

from tvm_cgra.fabric import Device, MappingError, map_graph
from tvm_cgra.host.scalars import apply, literal
from tvm_cgra.ir.build import Bindings, assign, counted, index, marked, scalar, sequence, value_of
from tvm_cgra.ir.linear import divide
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.cuts import Cut
from tvm_cgra.target.lowering.dataflow import read_dataflow
from tvm_cgra.target.lowering.fields import Fields, Side
from tvm_cgra.target.lowering.packing.copies import Copies
from tvm_cgra.target.lowering.streams import reach
from tvm_cgra.target.plan import Plan


def sum_rows(copies: Copies, fields: Fields, other: Side, plan: Plan, device: Device) -> tirx.Stmt:
    """Store for each row the sum of its fields, times the centre of the `other` operand."""

    def sums(buffer: tirx.Var, first: ir.Expr, count: ir.Expr) -> tirx.Stmt:
        row, k, total = tirx.Var("row", "int32"), tirx.Var("k", "int32"), scalar("row_sum")
        word = tirx.BufferLoad(buffer, [(first + row) * copies.words + k])
        term = fields.term(word, literal("int32", other.spread(1)))
        value = apply(
            tirx.Mul, tirx.Sub(value_of(total), copies.words * fields.excess), other.centre
        )
        body = [
            assign(total, 0),
            counted(k, copies.words, assign(total, value_of(total) + term), keep=1),
            tirx.BufferStore(buffer, value, copies.row_sum(buffer, first + row).indices),
        ]
        return sequence([tirx.AllocBuffer(total), counted(row, count, sequence(body), keep=1)])

    def launches(buffer: tirx.Var) -> tirx.Stmt:
        return pieces.each(lambda first, count: marked(marks.LAUNCH, sums(buffer, first, count)))

    on_host = [sums(buffer, index(0), copies.axis.extent) for buffer in copies.buffers]
    if plan.packer != "host":
        with suppress(MappingError):
            map_graph(read_dataflow(on_host[0]).graph, device)
            names = Bindings()
            pieces = Cut.into(
                "sums", copies.axis.extent, divide(reach(device), copies.words), names
            )
            return names.before(*map(launches, copies.buffers), marks.wait())
    return sequence(on_host)
