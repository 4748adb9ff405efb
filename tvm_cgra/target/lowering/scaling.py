"""Move a product's scaling to a pass of its own through the fabric.

Where sums are short, the host has no time to scale each result while the next launch runs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.build import marked, sequence
from tvm_cgra.ir.visit import dtype_of, rewrite_marks
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.product import Product
from tvm_cgra.target.lowering.streams import workspace
from tvm_cgra.target.plan import Scaling


@dataclass(frozen=True, eq=False)
class Split:
    """A product as an elementwise nest and a plainer product."""

    nest: tirx.Stmt
    product: Product


def separate_scaling(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def separate(mark: tirx.AttrStmt) -> tirx.Stmt:
        plan = marks.plan_of(mark)
        if plan.scaling == "host":
            return mark
        split = split_scaling(Product.from_nest(mark.body), plan.scaling)
        nest, rest = marks.elementwise(split.nest), marks.product(plan, split.product.to_nest())
        if plan.scaling == "before":
            return sequence([nest, rest])
        sums = tirx.AllocBuffer(split.product.output.source)
        return marked(marks.SCOPE, sequence([sums, rest, nest]))

    return func.with_body(rewrite_marks(func.body, marks.PRODUCT, separate))


def split_scaling(product: Product, when: Scaling) -> Split:
    """Before: `C = start; C += scale * A * B`. After: `T = A * B; C = start + scale * T`."""
    row, column, output = product.row, product.column, product.output

    def each_element(value: tirx.Expr) -> tirx.Stmt:
        return row.around(column.around(tirx.BufferStore(output.source, value, output.indices)))

    if when == "before":
        return Split(each_element(product.start), replace(product, start=output))
    if row.size is None or column.size is None or dtype_of(output) != "int32":
        raise ScheduleError("scaling after the product needs an int32 output of constant size")
    unscaled = workspace("unscaled", row.size * column.size)
    element = tirx.BufferLoad(unscaled, [row.var * column.size + column.var])
    zero, one = (tirx.const(number, "int32") for number in (0, 1))
    nest = each_element(product.start + product.scale * element)
    return Split(nest, replace(product, output=element, start=zero, scale=one))
