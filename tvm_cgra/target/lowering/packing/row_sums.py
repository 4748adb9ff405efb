"""The sums of packed rows, which make up for the centring of the other operand."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.fabric import Device, MappingError, map_graph
from tvm_cgra.host.scalars import apply, literal
from tvm_cgra.ir.build import Bindings, assign, index, marked, scalar, sequence, value_of
from tvm_cgra.ir.linear import divide
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.cuts import Cut
from tvm_cgra.target.lowering.dataflow import read_dataflow
from tvm_cgra.target.lowering.fields import Fields, Side
from tvm_cgra.target.lowering.packing.copies import Copies
from tvm_cgra.target.lowering.product import Axis
from tvm_cgra.target.lowering.streams import reach
from tvm_cgra.target.plan import Plan


def sum_rows(sums: RowSums, plan: Plan, device: Device) -> tirx.Stmt:
    """With as many ports at once as fit the fabric, or else on the host."""
    most_ports = 0 if plan.packer == "host" else len(sums.copies.buffers)
    for ports in range(most_ports, 0, -1):
        groups = [replace(sums, copies=group) for group in sums.copies.by_ports(ports)]
        if all(group.fits(device) for group in groups):
            return sequence([*(group.launches(device) for group in groups), marks.wait()])
    return sums.nest(index(0), sums.copies.axis.extent)


@dataclass(frozen=True, eq=False)
class RowSums:
    """For each row, the sum of its fields times the `other` operand's centre, plus `constant`."""

    copies: Copies
    fields: Fields
    other: Side
    constant: ir.Expr

    def fits(self, device: Device) -> bool:
        try:
            map_graph(read_dataflow(self.nest(index(0), self.copies.axis.extent)).graph, device)
        except MappingError:
            return False
        return True

    def launches(self, device: Device) -> tirx.Stmt:
        names, most = Bindings(), divide(reach(device), self.copies.words)
        pieces = Cut.into("sums", self.copies.axis.extent, most, names)
        return names.before(pieces.each(lambda *piece: marked(marks.LAUNCH, self.nest(*piece))))

    def nest(self, first: ir.Expr, count: ir.Expr) -> tirx.Stmt:
        """Each row's dot product with a row of ones."""
        copies, ones = self.copies, literal("int32", self.other.spread(1))
        row, k = Axis(tirx.Var("row", "int32"), count), Axis(tirx.Var("k", "int32"), copies.words)
        totals = {buffer: scalar("row_sum") for buffer in copies.buffers}
        excess = apply(tirx.Mul, copies.words, self.fields.excess * self.other.centre)
        offset = tirx.Sub(self.constant, excess)
        steps, stores = [], []
        for buffer, total in totals.items():
            word = tirx.BufferLoad(buffer, [(first + row.var) * copies.words + k.var])
            steps.append(assign(total, value_of(total) + self.fields.term(word, ones)))
            value = tirx.Add(apply(tirx.Mul, value_of(total), self.other.centre), offset)
            place = copies.row_sum(buffer, first + row.var).indices
            stores.append(tirx.BufferStore(buffer, value, place))
        resets = [assign(total, 0) for total in totals.values()]
        body = sequence([*resets, k.around(sequence(steps)), *stores])
        return sequence([*map(tirx.AllocBuffer, totals.values()), row.around(body)])
