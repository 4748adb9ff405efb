"""Turn the nests that a schedule gave to the fabric into marked regions, and drop the blocks."""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from tvm_cgra import host
from tvm_cgra.analysis.contraction import Contraction, read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric.device import Device
from tvm_cgra.host.blocks import apply_passes
from tvm_cgra.ir.build import Bindings, index, when
from tvm_cgra.ir.linear import simplify, stride_of
from tvm_cgra.ir.narrowing import narrow_nest
from tvm_cgra.ir.tiles import Span, Tile, read_tile, reads_only_own_element
from tvm_cgra.ir.visit import constant_of, dtype_of, rewrite, substitute, uses
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.plan import ELEMENTWISE, TILE, Plan
from tvm_cgra.target.selection import intrinsic_of_nest, plan_of_tile


def extract_regions(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    def extract(loop: tirx.For) -> tirx.Stmt:
        if TILE in loop.annotations:
            return _product_region(loop, device)
        if ELEMENTWISE in loop.annotations:
            return _elementwise_region(loop)
        return loop

    func = apply_passes(func, s_tir.transform.LowerMatchBuffer())
    return host.lower_blocks(func.with_body(rewrite(func.body, tirx.For, extract)))


def read_product(root: tirx.For) -> tuple[Product, Tile]:
    """The product that the nest of `root` computes each time it runs."""
    tile = read_tile(narrow_nest(root))
    block = tile.realize.block
    parts = read_contraction(block)
    for batch in parts.batch:
        if constant_of(tile.spans[batch.var].full_extent) != 1:
            raise ScheduleError(f"the tile of '{block.name_hint}' spans batch axis {batch.var}")
    places = {var: span.start for var, span in tile.spans.items()}
    axes = []
    for name, axis in zip("ijk", (parts.row, parts.column, parts.depth), strict=True):
        extent = index(1) if axis is None else tile.spans[axis.var].extent
        axes.append(Axis(tirx.Var(name, "int32"), extent))
        if axis is not None:
            places[axis.var] = places[axis.var] + axes[-1].var
    scale = tirx.const(1, dtype_of(parts.output)) if parts.scale is None else parts.scale
    start = _start(block, parts, tile.spans[parts.depth.var])
    values = (parts.output, start, scale, parts.a.value, parts.b.value)
    for load in (parts.output, parts.a.load, parts.b.load):
        if any(stride_of(substitute(load, places), axis.var) is None for axis in axes):
            raise ScheduleError(f"'{block.name_hint}' accesses {load}, which is not linear")
    row, column, depth = axes
    return Product(row, column, depth, *(substitute(value, places) for value in values)), tile


def _start(block: s_tir.SBlock, parts: Contraction, depth: Span) -> ir.Expr:
    """The block's init where the tile holds the first step of the sum, and else the sum so far."""
    init, output = block.init, parts.output
    if init is None:
        return output
    if not isinstance(init, tirx.BufferStore) or not reads_only_own_element(init, output):
        raise ScheduleError(f"the init of '{block.name_hint}' must set {output} and nothing else")
    is_first = simplify(tirx.EQ(depth.start, parts.depth.dom.min))
    return init.value if constant_of(is_first) else tirx.Select(is_first, init.value, output)


def _product_region(root: tirx.For, device: Device) -> tirx.Stmt:
    product, tile = read_product(root)
    intrinsic_of_nest(tile, root.annotations, device)
    plan = Plan.from_annotations(root.annotations) or plan_of_tile(tile, device)
    names = Bindings()
    variables = [product.row.var, product.column.var, product.output.source]

    def hoist(load: ir.TensorLoad) -> ir.Expr:
        # A C compiler must assume that a store to C changes a scalar in memory.
        return load if uses(load, variables) else names.name("factor", load)

    row, column, depth = (
        Axis(axis.var, names.name(name, axis.extent))
        for name, axis in zip("mnk", (product.row, product.column, product.depth), strict=True)
    )
    start, scale = rewrite(product.start, ir.TensorLoad, hoist), names.name("alpha", product.scale)
    product = Product(row, column, depth, product.output, start, scale, product.a, product.b)
    return _where_not_empty(tile, names.before(marks.product(plan, product.to_nest())))


def read_elementwise(root: tirx.For) -> tuple[tirx.Stmt, Tile]:
    """The nest of `root` as plain loops, if its iterations are independent."""
    tile = read_tile(narrow_nest(root))
    block = tile.realize.block
    store = block.body
    if any(axis.iter_type != tirx.IterVar.DataPar for axis in block.iter_vars):
        raise ScheduleError(f"block '{block.name_hint}' has an axis that is not spatial")
    if not isinstance(store, tirx.BufferStore) or not tile.spans:
        raise ScheduleError(f"block '{block.name_hint}' is not a single store in a loop")
    if not reads_only_own_element(store, tirx.BufferLoad(store.buffer, store.indices)):
        raise ScheduleError(f"block '{block.name_hint}' reads other elements of its output")
    loops = {var: tirx.Var(var.name, "int32") for var in tile.spans}
    nest = substitute(store, {var: span.start + loops[var] for var, span in tile.spans.items()})
    for var, span in reversed(tile.spans.items()):
        nest = Axis(loops[var], span.extent).around(nest)
    return nest, tile


def _elementwise_region(root: tirx.For) -> tirx.Stmt:
    nest, tile = read_elementwise(root)
    return _where_not_empty(tile, marks.elementwise(nest, str(root.annotations[ELEMENTWISE])))


def _where_not_empty(tile: Tile, region: tirx.Stmt) -> tirx.Stmt:
    filled = [span.extent > 0 for span in tile.spans.values()]
    return when(simplify(tirx.all(True, *tile.conditions, *filled)), region)
