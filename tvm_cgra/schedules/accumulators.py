"""Keeping a tile's sums in local accumulators, so that each element of C is stored once."""

from __future__ import annotations

import math

import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_cgra.analysis.contraction import read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.blocks import point_block, scope_block, with_body
from tvm_cgra.ir.build import index, sequence
from tvm_cgra.ir.linear import provably_equal
from tvm_cgra.ir.tiles import Tile, read_tile
from tvm_cgra.ir.visit import (
    constant_of,
    dtype_of,
    find_all,
    mutate,
    perfect_nest,
    substitute,
    uses,
)
from tvm_cgra.target.plan import TILE

OWN_ACCUMULATORS = "cgra.own_accumulators"
"""The annotation on a product whose sums are to be held outside C."""

_MOST_ACCUMULATORS = 16


def hold_accumulators(body: tirx.Stmt) -> tirx.Stmt:
    """Rewrite each annotated product whose innermost loops finish the sums of a small tile.

    A larger region that runs on the fabric keeps its init: its lowering stores C once.
    """
    enclosing: dict[tirx.Var, ir.Range] = {}

    def visit_loop(loop: tirx.For, mutator: tvm_ffi.StructuralMutator) -> tirx.Stmt:
        if tile := _finished_tile(loop):
            return _with_accumulators(tile, enclosing)
        enclosing[loop.loop_var] = ir.Range.from_min_extent(loop.min, loop.extent)
        return loop if TILE in loop.annotations else mutator.default_mutate(loop)

    return mutate(body, tirx.For, visit_loop)


def _finished_tile(loop: tirx.For) -> Tile | None:
    """The tile of `loop`, if that is the outermost loop over the sum and the tile is small."""
    realize = perfect_nest(loop)[1]
    if not isinstance(realize, s_tir.SBlockRealize):
        return None
    if OWN_ACCUMULATORS not in realize.block.annotations:
        return None
    depth = read_contraction(realize.block).depth
    if not uses(realize.iter_values[list(realize.block.iter_vars).index(depth)], [loop.loop_var]):
        return None
    try:
        tile = read_tile(loop)
    except ScheduleError:
        return None
    spans = dict(tile.spans)
    sums = spans.pop(depth.var)
    sizes = [constant_of(span.full_extent) or math.inf for span in spans.values()]
    whole = provably_equal(sums.start, depth.dom.min) and provably_equal(
        sums.extent, depth.dom.extent
    )
    return tile if whole and math.prod(sizes) <= _MOST_ACCUMULATORS else None


def _with_accumulators(tile: Tile, enclosing: dict[tirx.Var, ir.Range]) -> tirx.Stmt:
    block = tile.realize.block
    parts = read_contraction(block)
    axes = [axis for axis in block.iter_vars if not axis.same_as(parts.depth)]
    spans = {axis.var: tile.spans[axis.var] for axis in axes}
    wide = {var: span for var, span in spans.items() if constant_of(span.full_extent) != 1}
    shape = [span.full_extent for span in wide.values()]
    held = tirx.decl_buffer(shape, dtype_of(parts.output), "acc", scope="local")
    place = [var - span.start for var, span in wide.items()]
    accumulator, output = tirx.BufferLoad(held, place), parts.output

    start = output if block.init is None else block.init.value
    added = block.body.value
    term = added.b if uses(added.a, [output.source]) else added.a
    update = tirx.BufferStore(held, tirx.Add(accumulator, term), place, block.body.span)
    updates = s_tir.SBlockRealize(
        tile.realize.iter_values,
        tile.realize.predicate,
        point_block(block.name_hint, block.iter_vars, update, span=block.span),
    )
    for loop in reversed(tile.loops):
        unroll = loop is not tile.loops[0] and (constant_of(loop.extent) or math.inf) <= 4
        updates = with_body(loop, updates, kind=tirx.ForKind.UNROLLED if unroll else loop.kind)

    def each_element(name: str, store: tirx.Stmt) -> tirx.Stmt:
        return _element_nest(f"{block.name_hint}_{name}", axes, tile, store)

    body = sequence(
        [
            each_element("start", tirx.BufferStore(held, start, place)),
            updates,
            each_element("store", tirx.BufferStore(output.source, accumulator, output.indices)),
        ]
    )
    return _closed(f"{block.name_hint}_tile", body, held, enclosing)


def _element_nest(name: str, axes: list[tirx.IterVar], tile: Tile, store: tirx.Stmt) -> tirx.Stmt:
    """`store`, written in `axes`, for each element of the tile's output."""
    spans = {axis.var: tile.spans[axis.var] for axis in axes}
    steps = {
        var: tirx.Var(var.name.removeprefix("v"), "int32")
        for var, span in spans.items()
        if constant_of(span.full_extent) != 1
    }
    inside = [
        steps.get(var, index(0)) < span.extent
        for var, span in spans.items()
        if not provably_equal(span.extent, span.full_extent)
    ]
    fresh = {var: tirx.Var(var.name, var.ty) for var in spans}
    nest = s_tir.SBlockRealize(
        [span.start + steps.get(var, 0) for var, span in spans.items()],
        tirx.all(True, *tile.conditions, *inside),
        point_block(name, substitute(axes, fresh), substitute(store, fresh)),
    )
    for var, step in reversed(steps.items()):
        nest = tirx.For(step, index(0), spans[var].full_extent, tirx.ForKind.UNROLLED, nest)
    return nest


def _closed(
    name: str, body: tirx.Stmt, held: tirx.Var, enclosing: dict[tirx.Var, ir.Range]
) -> tirx.Stmt:
    """A block around `body` that sees the enclosing loops only through iterators of its own."""
    used = [var for var in dict.fromkeys(find_all(body, tirx.Var)) if var in enclosing]
    axes = {var: tirx.IterVar(enclosing[var], tirx.Var(f"v{var.name}", var.ty), 0) for var in used}
    body = substitute(body, {var: axis.var for var, axis in axes.items()})
    return s_tir.SBlockRealize(used, True, scope_block(name, body, [held], list(axes.values())))
