"""What the tuner may decide for each nest, and how a schedule records it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tvm import s_tir, tirx

from tvm_cgra import planning
from tvm_cgra.analysis import Isolation
from tvm_cgra.analysis.contraction import read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.visit import find_all
from tvm_cgra.planning import Room
from tvm_cgra.schedules import accumulate_from_beta, block_rows, stream_elementwise, stream_product
from tvm_cgra.schedules.offload import nest_to_stream
from tvm_cgra.schedules.recipes import product_to_plan
from tvm_cgra.target.plan import ELEMENTWISE, TILE, Plan
from tvm_cgra.target.selection import require_intrinsic

HOST, FABRIC, STAGED = "host", "fabric", "staged"

Choice = Plan | str
"""A product's plan, HOST, or for an elementwise nest FABRIC or STAGED."""
Choices = Mapping[str, Choice]
"""By the name of the nest's block."""


@dataclass(frozen=True)
class Option:
    choice: Choice
    estimate: float
    """The cost model's cycles."""


def list_options(
    isolation: Isolation, device: Device, require_offload: bool
) -> dict[str, list[Option]]:
    """For each nest that the fabric can run, its options, fastest first by the cost model."""
    sch, room = s_tir.Schedule(isolation.func), Room.beside(isolation.func, device)
    options = {
        product.block: _product_options(sch, product.block, room, require_offload)
        for product in isolation.products
    } | {nest.block: _elementwise_options(sch, nest.block, device) for nest in isolation.maps}
    return {
        block: sorted(found, key=lambda option: option.estimate)
        for block, found in options.items()
        if found
    }


def apply_choices(isolation: Isolation, choices: Choices, device: Device) -> s_tir.Schedule:
    sch = s_tir.Schedule(isolation.func)
    for product in isolation.products:
        accumulate_from_beta(sch, product.block)
        if isinstance(plan := choices[product.block], Plan):
            stream_product(sch, product.block, plan, device=device)
        else:
            block_rows(sch, product.block, device=device)
    for nest in isolation.maps:
        if (place := choices[nest.block]) != HOST:
            stream_elementwise(sch, nest.block, stage_rows=place == STAGED, device=device)
    return sch


def read_choices(isolation: Isolation, sch: s_tir.Schedule) -> Choices:
    """The inverse of `apply_choices`."""
    choices: dict[str, Choice] = {product.block: HOST for product in isolation.products}
    choices |= {nest.block: HOST for nest in isolation.maps}
    for loop in find_all(sch.mod["main"].body, tirx.For):
        marks = loop.annotations
        if TILE in marks or ELEMENTWISE in marks:
            place = STAGED if marks.get(ELEMENTWISE) == "two_banks" else FABRIC
            block = find_all(loop, s_tir.SBlock)[0].name_hint
            choices[block] = Plan.from_annotations(marks) or place
    return choices


def _product_options(
    sch: s_tir.Schedule, name: str, room: Room, require_offload: bool
) -> list[Option]:
    block = sch.get_sblock(name)
    accumulate_from_beta(sch, block)
    try:
        require_intrinsic(read_contraction(sch.get(block)), 1, 1, room.device)
        product = product_to_plan(sch, block)
        options = [Option(c.plan, c.cycles) for c in planning.ranked_plans(product, room)]
    except ScheduleError:
        return []
    # The host could win at the sizes that are measured, and lose badly at those of a real call.
    if product.is_static and not require_offload:
        options.append(Option(HOST, planning.host_product_cycles(product)))
    return options


def _elementwise_options(sch: s_tir.Schedule, name: str, device: Device) -> list[Option]:
    try:
        cycles = planning.elementwise_cycles(nest_to_stream(sch, sch.get_sblock(name)), device)
    except ScheduleError:
        return []
    return [Option(place, estimate) for place, estimate in cycles.items()]
