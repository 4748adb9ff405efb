"""Beta-initialised accumulation: a product's sums start where the scaling loop would leave C."""

from __future__ import annotations

from itertools import filterfalse

from tvm import ir, s_tir, tirx
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_cgra.analysis.contraction import read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.blocks import point_block
from tvm_cgra.ir.build import sequence, statements, when
from tvm_cgra.ir.linear import provably_equal, simplify
from tvm_cgra.ir.tiles import read_tile, reads_only_own_element
from tvm_cgra.ir.visit import (
    find_all,
    perfect_nest,
    rewrite,
    same,
    substitute,
    uses,
    written_buffers,
)
from tvm_cgra.schedules.accumulators import OWN_ACCUMULATORS
from tvm_cgra.schedules.nests import Block, block_of, outermost_loop, primitive

_STARTS_FROM = "cgra.starts_from"


def accumulate_from_beta(sch: s_tir.Schedule, block: Block) -> None:
    """Start each sum at the scaled C, so that the scaling loop goes and C is stored once.

    Before:

        for i, j in grid(M, N):
            C[i, j] = beta * C[i, j]
        for i, j, k in grid(M, N, K):
            C[i, j] += alpha * A[i, k] * B[k, j]

    After `apply_decisions`:

        for i, j in grid(M, N):
            acc = beta * C[i, j]
            for k in range(K):
                acc += alpha * A[i, k] * B[k, j]
            C[i, j] = acc

    The first loop may as well store zero or a bias. Without one, the sums start at C.
    """
    with primitive("accumulate_from_beta"):
        block = block_of(sch, block)
        update = sch.get(block)
        read_contraction(update)
        if OWN_ACCUMULATORS in update.annotations:
            raise ScheduleError(f"it was already applied to '{update.name_hint}'")
        nest = sch.get(outermost_loop(sch, block))
        siblings = statements(sch.get_sref(nest).parent.stmt.body)
        earlier = siblings[: siblings.index(nest)] if nest in siblings else []
        writers = [stmt for stmt in earlier if update.body.buffer in written_buffers(stmt)]
        if writers and update.init is None:
            _check_same_elements(writers[-1], nest)
            _fused(writers[-1], earlier[earlier.index(writers[-1]) + 1 :], nest, update)
            sch.annotate(block, _STARTS_FROM, perfect_nest(writers[-1])[1].block.name_hint)
        sch.annotate(block, OWN_ACCUMULATORS, 1)


def as_fused(sch: s_tir.Schedule, block: SBlockRV, loop: LoopRV) -> tirx.For:
    """One of a product's loops as `apply_decisions` will leave it, with its init in place."""
    scope = sch.get_sref(sch.get(outermost_loop(sch, block))).parent.stmt
    var = sch.get(loop).loop_var
    return next(f for f in find_all(fuse_scaling(scope), tirx.For) if f.loop_var.same_as(var))


def fuse_scaling(body: tirx.Stmt) -> tirx.Stmt:
    """Make each chosen scaling loop the init of its product, and drop those that do nothing."""
    body = rewrite(body, tirx.SeqStmt, _fuse_in)
    for block in find_all(body, s_tir.SBlock):
        if _STARTS_FROM in block.annotations:
            raise ScheduleError(
                f"accumulate_from_beta: block '{block.annotations[_STARTS_FROM]}' no longer runs "
                f"whole before '{block.name_hint}'"
            )
    return rewrite(body, tirx.SeqStmt, lambda seq: sequence(filterfalse(_keeps_values, seq.seq)))


def _keeps_values(nest: tirx.Stmt) -> bool:
    inner = perfect_nest(nest)[1]
    store = inner.block.body if isinstance(inner, s_tir.SBlockRealize) else None
    return isinstance(store, tirx.BufferStore) and same(
        store.value, tirx.BufferLoad(store.buffer, store.indices)
    )


def _fuse_in(seq: tirx.SeqStmt) -> tirx.Stmt:
    done: list[tirx.Stmt] = []
    nests: dict[str, tirx.Stmt] = {}
    for stmt in seq.seq:
        for update in find_all(stmt, s_tir.SBlock) if nests else []:
            scaling = nests.get(update.annotations.get(_STARTS_FROM))
            if scaling is not None:
                position = done.index(scaling)
                with primitive("accumulate_from_beta"):
                    stmt = _fused(scaling, done[position + 1 :], stmt, update)
                del done[position]
        loops, inner = perfect_nest(stmt)
        if loops and isinstance(inner, s_tir.SBlockRealize):
            nests[inner.block.name_hint] = stmt
        done.append(stmt)
    return sequence(done)


def _fused(
    scaling: tirx.Stmt, between: list[tirx.Stmt], nest: tirx.Stmt, update: s_tir.SBlock
) -> tirx.Stmt:
    parts = read_contraction(update)
    first = perfect_nest(scaling)[1].block
    places = {old.var: new.var for old, new in zip(first.iter_vars, _spatial(update), strict=False)}
    init = substitute(first.body, places)
    if not isinstance(init, tirx.BufferStore) or not reads_only_own_element(init, parts.output):
        raise ScheduleError(
            f"'{first.name_hint}' does not set each element {parts.output} of "
            f"'{update.name_hint}' from that element alone"
        )
    read = {load.source for load in find_all(init, ir.TensorLoad)} - {init.buffer}
    if uses(between, [init.buffer]) or read & written_buffers([between, nest]):
        raise ScheduleError(
            f"what runs between '{first.name_hint}' and '{update.name_hint}' depends on their order"
        )
    notes = {key: value for key, value in update.annotations.items() if key != _STARTS_FROM}
    fused = point_block(update.name_hint, update.iter_vars, update.body, init, notes, update.span)
    nest = rewrite(nest, s_tir.SBlock, lambda block: fused if block.same_as(update) else block)
    # An init runs at the first step of the sum, and an empty sum has none.
    return when(simplify(parts.depth.dom.extent > 0), nest, scaling)


def _spatial(block: s_tir.SBlock) -> list[tirx.IterVar]:
    return [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar]


def _check_same_elements(scaling: tirx.Stmt, nest: tirx.For) -> None:
    if not isinstance(scaling, tirx.For):
        raise ScheduleError("what sets the output first is not a loop nest")
    tiles = [read_tile(scaling), read_tile(nest)]
    first, second = ([tile.spans[a.var] for a in _spatial(tile.realize.block)] for tile in tiles)
    names = [tile.realize.block.name_hint for tile in tiles]
    if (
        len(first) != len(tiles[0].spans)
        or len(first) != len(second)
        or any(tile.conditions for tile in tiles)
        or not all(
            provably_equal(one.start, other.start) and provably_equal(one.extent, other.extent)
            for one, other in zip(first, second, strict=True)
        )
    ):
        raise ScheduleError(f"'{names[0]}' and '{names[1]}' do not cover the same elements")
