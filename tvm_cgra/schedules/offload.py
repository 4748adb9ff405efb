"""The primitives that give a nest to the fabric."""

from __future__ import annotations

from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV

from tvm_cgra.analysis.contraction import read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric import Device, load_device, map_graph
from tvm_cgra.ir.blocks import with_body
from tvm_cgra.ir.tiles import read_tile
from tvm_cgra.ir.visit import rewrite
from tvm_cgra.schedules.nests import Block, block_of, loops_over, outermost_loop, primitive
from tvm_cgra.target.lowering.elementwise import Nest
from tvm_cgra.target.lowering.extraction import read_elementwise, read_product
from tvm_cgra.target.lowering.packing import check_packing
from tvm_cgra.target.plan import ELEMENTWISE, TILE, Plan
from tvm_cgra.target.selection import intrinsic_of_nest


def tensorize_tile(sch: s_tir.Schedule, loop: LoopRV, *, device: Device | None = None) -> str:
    """Run the nest of `loop` as one of the CGRA's intrinsics, and return its name.

    Before, with `loop` the outer one:

        for k, ii in grid(K, 3):
            C[i + ii, j] += alpha * A[i + ii, k] * B[k, j]

    After: the same loops, annotated `cgra_mma_3x1_s32_s32`, which lowering turns into a launch.
    Unlike `sch.tensorize`, it takes an alpha, an init, cut tiles and a K that is known late.
    """
    with primitive("tensorize_tile"):
        return _offload(sch, loop, {}, device)


def stream_product(
    sch: s_tir.Schedule, block: Block, plan: Plan, *, device: Device | None = None
) -> str:
    """Run a product's innermost row, column and sum loops on the fabric as `plan` says.

    Before:

        for i, j, k in grid(M, N, K):
            C[i, j] += A[i, k] * B[k, j]

    After lowering `Plan(rows=2, columns=2, order="diagonals")`, with m, n = M / 2, N / 2:

        P[j, k] = B[k, j]
        for d in range(1 - m, n):
            launch: for i, k: S[a, b, i] += A[a * m + i, k] * P[b * n + i + d, k]
            host:   for i: C[a * m + i, b * n + i + d] += S[a, b, i]

    Returns the name of the intrinsic that each step of a launch computes.
    """
    with primitive("stream_product"):
        block = block_of(sch, block)
        parts = read_contraction(sch.get(block))
        check_packing(parts.a.value, parts.b.value, plan, device or load_device())
        return _offload(sch, product_loop(sch, block), plan.to_annotations(), device)


def product_loop(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> LoopRV:
    """The outermost of the innermost loops over a product's rows, columns and sum."""
    parts = read_contraction(sch.get(block))
    first = outermost_loop(sch, block)
    loops = list(sch.get_loops(block))
    moving = [
        loops_over(sch, block, loops, axis) for axis in (parts.row, parts.column, parts.depth)
    ]
    return min((over[-1] for over in moving if over), key=loops.index, default=first)


def stream_elementwise(
    sch: s_tir.Schedule, block: Block, *, stage_rows: bool = False, device: Device | None = None
) -> None:
    """Run a nest such as `D[i, j] = max(C[i, j] + bias[j], 0)` or a copy on the fabric.

    With `stage_rows`, rows that every launch reads, like `bias`, first go to banks of their own.
    """
    with primitive("stream_elementwise"):
        block = block_of(sch, block)
        map_graph(nest_to_stream(sch, block).dataflow(1).graph, device or load_device())
        loop = outermost_loop(sch, block)
        sch.annotate(loop, ELEMENTWISE, "two_banks" if stage_rows else "interleaved")


def nest_to_stream(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> Nest:
    """An elementwise block's loops as lowering will see them."""
    return Nest.read(read_elementwise(sch.get(outermost_loop(sch, block)))[0])


def name_intrinsics(body: tirx.Stmt, device: Device) -> tirx.Stmt:
    """Resolve each offloaded nest again: a separated tail has a smaller tile than its origin."""

    def rename(loop: tirx.For) -> tirx.For:
        if TILE not in loop.annotations:
            return loop
        name = intrinsic_of_nest(read_tile(loop), loop.annotations, device).name
        return with_body(loop, loop.body, annotations={**loop.annotations, TILE: name})

    return rewrite(body, tirx.For, rename)


def _offload(
    sch: s_tir.Schedule, loop: LoopRV, plan: dict[str, int | str], device: Device | None
) -> str:
    root = sch.get(loop)
    if TILE in root.annotations:
        raise ScheduleError(f"loop {root.loop_var.name} already runs on the fabric")
    _, tile = read_product(root)
    name = intrinsic_of_nest(tile, plan, device or load_device()).name
    for key, value in {TILE: name, **plan}.items():
        sch.annotate(loop, key, value)
    return name
