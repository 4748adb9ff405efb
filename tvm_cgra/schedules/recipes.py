"""The named schedules, made of the public primitives."""

from __future__ import annotations

from tvm import s_tir

from tvm_cgra import planning
from tvm_cgra.analysis import Isolation
from tvm_cgra.analysis.contraction import read_contraction
from tvm_cgra.errors import CgraError, ScheduleError
from tvm_cgra.fabric.device import Device
from tvm_cgra.planning import Room
from tvm_cgra.schedules.beta import accumulate_from_beta, as_fused
from tvm_cgra.schedules.blocking import block_rows, block_tile
from tvm_cgra.schedules.offload import (
    nest_to_stream,
    product_loop,
    stream_elementwise,
    stream_product,
    tensorize_tile,
)
from tvm_cgra.target.lowering.extraction import read_product
from tvm_cgra.target.lowering.product import Product
from tvm_cgra.target.plan import SPARE_BANKS, Plan
from tvm_cgra.target.selection import require_intrinsic

SCHEDULES = ("auto", "rows3", "tile4x4")


def schedule_for_cgra(
    sch: s_tir.Schedule,
    isolation: Isolation,
    device: Device,
    name: str = "auto",
    require_offload: bool = False,
) -> dict[str, str]:
    """Schedule every product, and say for each block that stays on the host why it does."""
    if name not in SCHEDULES:
        raise CgraError(f"there is no schedule {name!r}; there are {', '.join(SCHEDULES)}")
    room = Room.beside(isolation.func, device)
    reasons = {}
    for product in isolation.products:
        block = sch.get_sblock(product.block)
        if reason := offload_product(sch, block, room, name, require_offload):
            reasons[product.block] = reason
    if name == "auto":
        for elementwise in isolation.maps:
            offload_elementwise(sch, sch.get_sblock(elementwise.block), room)
    return reasons


def offload_product(
    sch: s_tir.Schedule,
    block: s_tir.schedule.SBlockRV,
    room: Room,
    name: str = "auto",
    require_offload: bool = False,
) -> str | None:
    """Give a product to the fabric; or block its rows for the host, and return the reason."""
    device = room.device
    accumulate_from_beta(sch, block)
    try:
        require_intrinsic(read_contraction(sch.get(block)), 1, 1, device)
        product = product_to_plan(sch, block)
        plan = _worthwhile_plan(product, room, require_offload) if name == "auto" else None
    except ScheduleError as error:
        block_rows(sch, block, device=device)
        return error.message
    if plan is not None:
        stream_product(sch, block, plan, device=device)
    elif name == "rows3":
        tensorize_tile(sch, block_rows(sch, block, device=device), device=device)
    else:
        tile = block_tile(sch, block, min(4, device.rows), min(4, device.columns))
        tensorize_tile(sch, tile, device=device)
    return None


def product_to_plan(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> Product:
    """The product as lowering will see it once its scaling loop has become its start."""
    product, _ = read_product(as_fused(sch, block, product_loop(sch, block)))
    if any(axis.size == 0 for axis in (product.row, product.column, product.depth)):
        raise ScheduleError("it is empty")
    return product


def offload_elementwise(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV, room: Room) -> None:
    """Stream an elementwise nest through the fabric if it can be, and is faster there."""
    try:
        streamed = nest_to_stream(sch, block)
        cycles = planning.elementwise_cycles(streamed, room.device)
        if (streamed.words.size or 0) > room.bank_words(SPARE_BANKS):
            cycles.pop("staged", None)
        place = min(cycles, key=cycles.__getitem__)
        if place != "host":
            stream_elementwise(sch, block, stage_rows=place == "staged", device=room.device)
    except ScheduleError:
        return


def _worthwhile_plan(product: Product, room: Room, require_offload: bool) -> Plan:
    best = planning.best_plan(product, room)
    if best is None:
        raise ScheduleError("no tile of it can be mapped with the workspace that the RAM leaves")
    host = planning.host_product_cycles(product)
    if host <= best.cycles and not require_offload:
        raise ScheduleError(
            f"too small to gain: about {host:.0f} cycles on the host, {best.cycles:.0f} on the CGRA"
        )
    return best.plan
