"""The way from a PrimFunc to a target's program."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tvm import IRModule, s_tir, tirx

from tvm_cgra import survey
from tvm_cgra.analysis import Isolation, isolate_products
from tvm_cgra.backends import Backend, Build, Target, backend_for
from tvm_cgra.backends.base import Progress, quiet
from tvm_cgra.custom_schedule import check_belongs, isolated_names
from tvm_cgra.errors import CgraError
from tvm_cgra.report import NestReport, Placement, ProductReport
from tvm_cgra.schedules import apply_decisions

Function: TypeAlias = tirx.PrimFunc | IRModule
"""A PrimFunc, or a module that holds just one."""

_CUSTOM = "custom"
_LEFT_BY_THE_SCHEDULE = Placement("host", "the schedule leaves it there")


@dataclass(frozen=True, eq=False)
class Lowering:
    """A function that is scheduled and lowered, but not yet verified."""

    source: tirx.PrimFunc
    isolation: Isolation
    backend: Backend
    schedule: str
    products: tuple[ProductReport, ...]
    elementwise: tuple[NestReport, ...]
    stages: dict[str, tirx.PrimFunc]
    build: Build

    def listings(self) -> dict[str, Callable[[], str]]:
        """For each stage, a function that prints its program."""
        return {name: func.script for name, func in self.stages.items()} | self.build.listings()


def lower(
    func: Function,
    *,
    target: Target = "cgra",
    schedule: str | s_tir.Schedule = "auto",
    require_offload: bool = False,
    progress: Progress = quiet,
) -> Lowering:
    """`compile` without running anything."""
    source, backend = sole_function(func), backend_for(target)
    progress("finding products")
    isolation = isolate_products(source)
    progress("scheduling")
    if isinstance(schedule, str):
        sch, name = s_tir.Schedule(isolation.func), schedule
        placements = backend.schedule(sch, isolation, name, require_offload)
    elif isinstance(schedule, s_tir.Schedule):
        sch, name, placements = schedule, _CUSTOM, {}
        check_belongs(sole_function(sch.mod), source, isolation)
    else:
        raise CgraError(f"schedule must be a name or a Schedule, not {type(schedule).__name__}")
    return lower_scheduled(
        source,
        isolation,
        backend,
        sole_function(sch.mod),
        name=name,
        placements=placements,
        require_offload=require_offload,
        progress=progress,
    )


def lower_scheduled(
    source: tirx.PrimFunc,
    isolation: Isolation,
    backend: Backend,
    func: tirx.PrimFunc,
    *,
    name: str,
    placements: dict[str, Placement],
    require_offload: bool,
    progress: Progress,
) -> Lowering:
    """Lower `func`, as the schedule `name` left it. `placements` explain what is on the host."""
    scheduled = apply_decisions(func, backend.device)
    own_names = isolated_names(source, isolation) if name == _CUSTOM else {}
    placements = placements | survey.offloaded_blocks(scheduled, isolation, own_names)
    products = tuple(
        survey.report_product(product, placements.get(product.block, _LEFT_BY_THE_SCHEDULE))
        for product in isolation.products
    )
    elementwise = tuple(
        NestReport(nest.location, placements[nest.block].reason)
        for nest in isolation.maps
        if nest.block in placements
    )
    if require_offload:
        _check_offloaded(products, isolation)
    progress("lowering")
    is_changed = products or elementwise or name == _CUSTOM
    build = backend.build(source, scheduled if is_changed else None)
    stages = {"imported": source, "isolated": isolation.func, "scheduled": scheduled}
    return Lowering(
        source, isolation, backend, name, products, elementwise, stages | build.stages, build
    )


def sole_function(func: Function) -> tirx.PrimFunc:
    functions = list(func.functions.values()) if isinstance(func, IRModule) else [func]
    if len(functions) != 1 or not isinstance(functions[0], tirx.PrimFunc):
        found = ", ".join(type(each).__name__ for each in functions) or "an empty module"
        raise CgraError(f"expected one PrimFunc, such as import_file returns, not {found}")
    return functions[0]


def _check_offloaded(products: tuple[ProductReport, ...], isolation: Isolation) -> None:
    for product in products:
        if not product.intrinsics:
            message = (
                f"offloading is required, but this product stays on the host: {product.reason}"
            )
            raise CgraError(message, product.location)
    if isolation.misses and not products:
        miss = isolation.misses[0]
        raise CgraError(
            f"offloading is required, but this is no product: {miss.reason}", miss.location
        )
