"""Move a product's scaling to a pass of its own through the fabric.

Where sums are short, the host has no time to scale each result while the next launch runs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.build import Index, index, loop, marked, sequence
from tvm_cgra.ir.visit import dtype_of, rewrite_marks, substitute
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.lowering.streams import workspace
from tvm_cgra.target.plan import Plan, Scaling


@dataclass(frozen=True, eq=False)
class Split:
    """A product as an elementwise nest and a plainer product."""

    nest: tirx.Stmt
    product: Product


def separate_scaling(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def separate(mark: tirx.AttrStmt) -> tirx.Stmt:
        plan, product = marks.plan_of(mark), Product.from_nest(mark.body)
        return loop("band", plan.bands, lambda n: _scaled(band_of(product, plan.bands, n), plan))

    return func.with_body(rewrite_marks(func.body, marks.PRODUCT, separate))


def band_of(product: Product, bands: int, number: Index) -> Product:
    """The product of one of so many equal bands of C's rows."""
    if bands == 1:
        return product
    row = product.row
    if row.size is None or row.size % bands:
        raise ScheduleError(f"a plan's {bands} bands must divide a constant number of rows")
    height = row.size // bands
    shift = {row.var: number * height + row.var}
    moved = {name: substitute(getattr(product, name), shift) for name in ("output", "start", "a")}
    return replace(product, row=Axis(row.var, index(height)), **moved)


def _scaled(product: Product, plan: Plan) -> tirx.Stmt:
    if plan.scaling == "host":
        return marks.product(plan, product.to_nest())
    split = split_scaling(product, plan.scaling)
    nest, rest = marks.elementwise(split.nest), marks.product(plan, split.product.to_nest())
    if plan.scaling == "before":
        return sequence([nest, rest])
    return marked(
        marks.SCOPE, sequence([tirx.AllocBuffer(split.product.output.source), rest, nest])
    )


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
