"""Blocking a product's output into small tiles."""

from __future__ import annotations

from tvm import s_tir
from tvm.s_tir.schedule import LoopRV

from tvm_cgra.analysis.contraction import read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.schedules.nests import Block, block_of, loops_over, outermost_loop, primitive
from tvm_cgra.schedules.tails import OWN_TAILS
from tvm_cgra.target.selection import pass_shapes


def block_rows(
    sch: s_tir.Schedule, block: Block, rows: int | None = None, *, device: Device | None = None
) -> LoopRV:
    """Let each element of B serve the sums of several rows, and return the tile's outer loop.

    `rows` defaults to the device's input ports less the one that B takes: 3 on STRELA.

    Before:

        for i, j, k in grid(M, N, K):
            C[i, j] += A[i, k] * B[k, j]

    After, once `apply_decisions` has given the rows left over their own block:

        for io, j, k, ii in grid(M // 3, N, K, 3):
            C[io * 3 + ii, j] += A[io * 3 + ii, k] * B[k, j]
        for j, k, ii in grid(N, K, M % 3):
            C[M // 3 * 3 + ii, j] += A[M // 3 * 3 + ii, k] * B[k, j]
    """
    with primitive("block_rows"):
        if rows is None:
            rows = max((m for m, _ in pass_shapes(device or load_device())), default=1)
        return _block(sch, block, rows, 1)


def block_tile(sch: s_tir.Schedule, block: Block, rows: int = 4, columns: int = 4) -> LoopRV:
    """`block_rows` in both directions. The tile's loops are `k, ii, ji`; the result is `k`."""
    with primitive("block_tile"):
        return _block(sch, block, rows, columns)


def _block(sch: s_tir.Schedule, block: Block, rows: int, columns: int) -> LoopRV:
    for name, size in (("rows", rows), ("columns", columns)):
        if not isinstance(size, int) or size < 1:
            raise ScheduleError(f"{name} must be a positive integer, not {size!r}")
    block = block_of(sch, block)
    parts = read_contraction(sch.get(block))
    if OWN_TAILS in sch.get(block).annotations:
        raise ScheduleError(f"block '{sch.get(block).name_hint}' is already blocked")
    outermost_loop(sch, block)
    loops = list(sch.get_loops(block))
    depth = loops_over(sch, block, loops, parts.depth)
    if not depth:
        raise ScheduleError(f"block '{sch.get(block).name_hint}' has no loop over its sum")
    splits = [
        (moving[-1], size)
        for axis, size in ((parts.row, rows), (parts.column, columns))
        if size > 1 and (moving := loops_over(sch, block, loops, axis))
    ]
    if len({loop for loop, _ in splits}) < len(splits):
        raise ScheduleError("one fused loop runs over both rows and columns")

    loops = loops[min(loops.index(loop) for loop in [depth[-1], *(loop for loop, _ in splits)]) :]
    inner = []
    for loop, size in splits:
        size = min(size, constant_of(sch.get(loop).extent) or size)
        loops[loops.index(loop)], within = sch.split(loop, [None, size])
        inner.append(within)
    depth = [loop for loop in loops if loop in depth]
    sch.reorder(*(loop for loop in loops if loop not in depth), *depth, *inner)
    sch.annotate(block, OWN_TAILS, 1)
    return depth[0]
