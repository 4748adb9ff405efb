"""The entry points of the Python API."""

from __future__ import annotations

from tvm import s_tir

from tvm_cgra.analysis import isolate_products
from tvm_cgra.backends import Target
from tvm_cgra.backends.base import Progress, quiet
from tvm_cgra.kernel import Kernel
from tvm_cgra.pipeline import Function, lower, sole_function


def create_schedule(func: Function) -> s_tir.Schedule:
    """A schedule of `func` in which the products are the blocks `product0`, `product1`, ..."""
    return s_tir.Schedule(isolate_products(sole_function(func)).func)


def compile(
    func: Function,
    *,
    target: Target = "cgra",
    schedule: str | s_tir.Schedule = "auto",
    require_offload: bool = False,
    progress: Progress = quiet,
) -> Kernel:
    """Schedule, lower and verify `func`, or raise a `CgraError`.

    `schedule` is "auto", "rows3", "tile4x4", or a schedule from `create_schedule(func)`. With
    `require_offload`, a product that would stay on the host is an error.
    """
    lowering = lower(
        func, target=target, schedule=schedule, require_offload=require_offload, progress=progress
    )
    return Kernel(lowering, progress)
