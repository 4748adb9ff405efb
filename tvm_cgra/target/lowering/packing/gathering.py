"""Launches that pack narrow elements, wherever in their words they lie."""

from __future__ import annotations

from tvm import ir, tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import Device, map_graph
from tvm_cgra.host.scalars import type_of
from tvm_cgra.ir.build import Bindings, counted, loop, sequence
from tvm_cgra.ir.linear import divide_up, simplify, smallest, stride_of
from tvm_cgra.target.lowering import lanes, marks
from tvm_cgra.target.lowering.dataflow import Dataflow
from tvm_cgra.target.lowering.elementwise import Nest
from tvm_cgra.target.lowering.packing.copies import Copies
from tvm_cgra.target.lowering.runs import Run


def gather(copies: Copies, run: Run, device: Device) -> tirx.Stmt | None:
    """The launches of a run, with as many ports at once as fit. None if not even one does."""
    for ports in range(len(copies.buffers), 0, -1):
        nests = [Nest.read(part.nest(run)) for part in copies.by_ports(ports)]
        try:
            flows = [nest.dataflow(1) for nest in nests]
            for flow in flows:
                map_graph(flow.graph, device)
        except CgraError:
            continue
        launches = (_launches(nest, flow, device) for nest, flow in zip(nests, flows, strict=True))
        return sequence([*launches, marks.wait()])
    return None


def _launches(nest: Nest, flow: Dataflow, device: Device) -> tirx.Stmt:
    """The bitstream says where a row's first elements lie, so rows that agree go together."""
    names = Bindings()
    pieces = nest.pieces(device, names)
    element, rows = flow.inputs[0].first, nest.rows
    period = lanes.period(stride_of(element, rows.var), type_of(element).bits)

    def piece(first: ir.Expr, count: ir.Expr) -> tirx.Stmt:
        def in_phase(phase: ir.Expr) -> tirx.Stmt:
            is_even = rows.size is not None and rows.size % period == 0
            left = divide_up(rows.extent if is_even else rows.extent - phase, period)
            alike = loop(
                "row", simplify(left), lambda q: nest.launch([q * period + phase], first, count)
            )
            for axis in nest.outer:
                alike = counted(axis.var, axis.extent, alike)
            return alike

        return loop("phase", smallest(period, rows.extent), in_phase)

    return names.before(pieces.each(piece), *nest.left_over)
