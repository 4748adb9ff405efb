"""The entry points of the Python API."""

from __future__ import annotations

import os

from tvm import s_tir

from tvm_cgra.analysis import isolate_products
from tvm_cgra.backends import Target
from tvm_cgra.backends.base import Progress, quiet
from tvm_cgra.errors import CgraError
from tvm_cgra.kernel import Kernel
from tvm_cgra.pipeline import Function, lower, sole_function
from tvm_cgra.tuning.selection import build_from
from tvm_cgra.tuning.task import Task


def create_schedule(func: Function) -> s_tir.Schedule:
    """A schedule of `func` in which the products are the blocks `product0`, `product1`, ..."""
    return s_tir.Schedule(isolate_products(sole_function(func)).func)


def compile(
    func: Function,
    *,
    target: Target = "cgra",
    schedule: str | s_tir.Schedule = "auto",
    require_offload: bool = False,
    database: str | os.PathLike[str] | None = None,
    progress: Progress = quiet,
) -> Kernel:
    """Schedule, lower and verify `func`, or raise a `CgraError`.

    `schedule` is "auto", "rows3", "tile4x4", or a schedule from `create_schedule(func)`. With
    `require_offload`, a product that would stay on the host is an error. With `database`, the
    folder of a tuning run, its best record is built; failing that, a warning says why "auto" is.
    """
    if database is not None:
        if schedule != "auto":
            raise CgraError('a database replaces the schedule "auto"; give no other schedule')
        task = Task(func, target=target, require_offload=require_offload, progress=progress)
        return build_from(database, task).kernel
    lowering = lower(
        func, target=target, schedule=schedule, require_offload=require_offload, progress=progress
    )
    return Kernel(lowering, progress)
