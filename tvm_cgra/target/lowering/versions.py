"""Give a product whose K is known only at run time a second version, for the usual case.

The general version must be ready to cut the sums, so it copies A and tests for the first cut at
every result. Neither is needed while K is short and the rows of A lie end to end.
"""

from __future__ import annotations

from dataclasses import replace

from tvm import tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.build import when
from tvm_cgra.ir.linear import simplify, stride_of
from tvm_cgra.ir.visit import constant_of, rewrite_marks
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.panels import depth_limit
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.lowering.streams import word_load

_SHORTEST_PANEL = 4
"""The rows of a copy below which cutting the sums is faster than leaving them whole."""


def add_short_versions(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    def add(mark: tirx.AttrStmt) -> tirx.Stmt:
        plan, product = marks.plan_of(mark), Product.from_nest(mark.body)
        if product.depth.size is not None or plan.order == "tiles":
            return mark
        oriented = product.transposed() if plan.transposed else product
        extent, load = product.depth.extent, word_load(oriented.a)
        in_place = load is not None and constant_of(stride_of(load, product.depth.var)) == 1
        if in_place:
            extent = stride_of(load, oriented.row.var)
        plan = replace(plan, pack_a=not in_place, pack_b=True)
        most = int(depth_limit(oriented, plan, device)) // _SHORTEST_PANEL
        if most < 1 or constant_of(simplify(extent < 1)):
            return mark
        short = replace(product, depth=Axis(product.depth.var, extent, most))
        applies = simplify(tirx.all(tirx.EQ(product.depth.extent, extent), extent <= most))
        return when(applies, marks.product(plan, short.to_nest()), mark)

    return func.with_body(rewrite_marks(func.body, marks.PRODUCT, add))
