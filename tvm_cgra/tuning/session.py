"""One run of the tuner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import tvm_ffi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule
from tvm.s_tir.meta_schedule.measure_callback import AddToDatabase, PyMeasureCallback
from tvm.s_tir.meta_schedule.runner import RunnerResult

from tvm_cgra.backends import Target
from tvm_cgra.backends.base import Progress, quiet
from tvm_cgra.errors import CgraError
from tvm_cgra.kernel import Kernel
from tvm_cgra.pipeline import Function
from tvm_cgra.tuning.choices import Choices
from tvm_cgra.tuning.database import TuningDatabase, cycles_of
from tvm_cgra.tuning.journal import Folder
from tvm_cgra.tuning.measure import SimulatorBuilder, SimulatorRunner
from tvm_cgra.tuning.search import PlanSearch
from tvm_cgra.tuning.selection import build_from
from tvm_cgra.tuning.space import PlanSpace
from tvm_cgra.tuning.task import Task

_LARGEST_INT = 2**31 - 1


@dataclass(frozen=True)
class TuningResult:
    kernel: Kernel
    """What a build from the database gives."""
    cycles: int
    untuned_cycles: int
    choices: Choices
    """The best plan or place of each nest, by the name of its block."""
    trials: int
    """All that the database holds of this function; fewer than asked if there are no more."""
    new_trials: int
    failed_trials: int


def tune(
    func: Function,
    database: Folder,
    *,
    trials: int = 64,
    seed: int = 0,
    target: Target = "cgra",
    require_offload: bool = False,
    progress: Progress = quiet,
    on_trial: Progress = quiet,
) -> TuningResult:
    """Measure candidates until the folder `database` holds `trials` of them for `func`.

    `on_trial` gets a line about each trial, once that is on disk.
    """
    if not isinstance(trials, int) or trials < 1:
        raise CgraError(f"trials must be a positive integer, not {trials!r}")
    task = Task(func, target=target, require_offload=require_offload, progress=progress)
    records = TuningDatabase(database, task)
    earlier, untuned = len(records), task.untuned.cycles
    search, builder = PlanSearch(task, trials), SimulatorBuilder(task)

    def report(result: RunnerResult) -> None:
        cycles, best = cycles_of(result), search.history.best()
        outcome = f"failed ({result.error_msg})" if cycles is None else f"{cycles:,} cycles"
        least = min(untuned, (best and best.cycles) or untuned)
        count = f"{len(search.history.outcomes)}/{trials}"
        on_trial(f"trial {count}: {outcome}; best {least:,}, untuned {untuned:,}")

    meta_schedule.tune_tasks(
        tasks=[_context(task, search, seed)],
        task_weights=[1.0],
        work_dir=str(database),
        max_trials_global=_LARGEST_INT,
        builder=builder,
        runner=SimulatorRunner(builder),
        database=records,
        cost_model="none",
        measure_callbacks=[AddToDatabase(), _AfterEachTrial(report)],
        task_scheduler="round-robin",
    )
    built, best = build_from(database, task), search.history.best()
    untuned_choices = task.choices(task.untuned_schedule)
    outcomes = search.history.outcomes.values()
    return TuningResult(
        kernel=built.kernel,
        cycles=built.cycles,
        untuned_cycles=untuned,
        choices=untuned_choices if best is None or built is task.untuned else best.choices,
        trials=len(outcomes),
        new_trials=len(records) - earlier,
        failed_trials=sum(outcome.cycles is None for outcome in outcomes),
    )


@derived_object
class _AfterEachTrial(PyMeasureCallback):
    def __init__(self, report: Callable[[RunnerResult], None]) -> None:
        self._report = report

    def apply(
        self, _scheduler: object, _task: int, _tried: object, _built: object, results: list[object]
    ) -> None:
        for result in results:
            self._report(result)


def _context(task: Task, search: PlanSearch, seed: int) -> meta_schedule.TuneContext:
    """`TuneContext(...)`, whose Python constructor spends 11 s on other machines' intrinsics."""
    create = tvm_ffi.get_global_func("s_tir.meta_schedule.TuneContext")
    threads, state = 1, seed % (_LARGEST_INT - 1) + 1
    return create(
        task.mod, task.target, PlanSpace(task), search, "main", threads, state, lambda *_: None
    )
