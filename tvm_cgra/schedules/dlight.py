"""The dlight rule that gives the integer products of a Relax module to the CGRA."""

from __future__ import annotations

from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from tvm_cgra.analysis import isolate_products
from tvm_cgra.fabric.device import load_device
from tvm_cgra.ir.visit import find_all
from tvm_cgra.schedules.recipes import schedule_for_cgra
from tvm_cgra.target.plan import ELEMENTWISE, TILE
from tvm_cgra.target.registration import NAME, device_of

__all__ = ["OffloadMatmul", "is_scheduled", "uses_fabric"]


class OffloadMatmul(ScheduleRule):
    """Schedule each function that holds a product for the CGRA, and leave the others alone.

    The device is that of the current target, or STRELA under a target such as `llvm`. With
    `require_offload`, products that are too small to gain go to the fabric as well.
    """

    def __init__(self, schedule: str = "auto", *, require_offload: bool = False) -> None:
        self.schedule = schedule
        self.require_offload = require_offload

    def apply(self, func: tirx.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        isolation = isolate_products(func)
        if not isolation.products:
            return None
        device = device_of(target) if NAME in target.keys else load_device()
        sch = s_tir.Schedule(isolation.func)
        on_host = schedule_for_cgra(sch, isolation, device, self.schedule, self.require_offload)
        return sch if len(on_host) < len(isolation.products) else None


def uses_fabric(func: tirx.PrimFunc) -> bool:
    """Whether a schedule has given some nest of `func` to the fabric."""
    return not _annotations(func).isdisjoint((TILE, ELEMENTWISE))


def is_scheduled(func: tirx.PrimFunc) -> bool:
    """Whether dlight marked `func` as scheduled, or it holds a decision of our primitives."""
    is_marked = bool(func.attrs.get("tirx.is_scheduled"))
    return is_marked or any(key.startswith(f"{NAME}.") for key in _annotations(func))


def _annotations(func: tirx.PrimFunc) -> set[str]:
    nodes = find_all(func.body, (tirx.For, s_tir.SBlock))
    return {str(key) for node in nodes for key in node.annotations}
