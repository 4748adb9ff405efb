"""Building from a database: its best record, unless the untuned schedule is faster today."""

from __future__ import annotations

import warnings

from tvm import s_tir

from tvm_cgra.errors import CgraError
from tvm_cgra.ir.signature import name_of
from tvm_cgra.tuning.journal import Folder, Trial, read_trials
from tvm_cgra.tuning.measure import describe_failure
from tvm_cgra.tuning.task import Measured, Task, trace_key


class UntunedWarning(UserWarning):
    """A database was given, and the build is untuned."""


def build_from(folder: Folder, task: Task) -> Measured:
    trials = task.own_trials(read_trials(folder))
    try:
        return _tuned(task, trials)
    except CgraError as error:
        message = f"{folder}: {error.message}; building {name_of(task.source)} untuned"
    untuned = task.untuned
    warnings.warn(UntunedWarning(message), stacklevel=3)
    return untuned


def _tuned(task: Task, trials: list[Trial]) -> Measured:
    sch = _best_schedule(task, trials)
    try:
        tuned = task.measure(task.lower(sch.mod["main"]))
    except Exception as error:
        raise CgraError(f"the best record no longer builds ({describe_failure(error)})") from None
    is_todays_untuned = trace_key(sch.trace) == trace_key(task.untuned_schedule.trace)
    if not is_todays_untuned and tuned.cycles > task.untuned.cycles:
        raise CgraError(
            f"the best record now takes {tuned.cycles:,} cycles, "
            f"and the untuned schedule {task.untuned.cycles:,}"
        )
    return tuned


def _best_schedule(task: Task, trials: list[Trial]) -> s_tir.Schedule:
    reason = "there is no record of this function on this device"
    counted = (trial for trial in trials if trial.cycles is not None)
    for trial in sorted(counted, key=lambda trial: trial.cycles or 0):
        if (sch := task.replay(trial.trace)) is None:
            reason = "the records of this function no longer apply"
        elif task.admits(task.choices(sch)):
            return sch
        else:
            reason = "no record of this function offloads every product"
    raise CgraError(reason)
