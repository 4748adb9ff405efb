"""A folder of trials, as MetaSchedule sees it."""

from __future__ import annotations

import json

import tvm_ffi
from tvm import IRModule, s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule.database import PyDatabase, TuningRecord, Workload
from tvm.s_tir.meta_schedule.runner import RunnerResult
from tvm.target import Target

from tvm_cgra.errors import CgraError
from tvm_cgra.tuning.journal import Folder, Trial, append_trial, make_folder, read_trials
from tvm_cgra.tuning.task import Task

_FAILED = 1e10
"""The time that MetaSchedule records for a candidate that failed."""


@derived_object
class TuningDatabase(PyDatabase):
    """The records in `folder` that are about `task`. Their `run_secs` hold cycles.

    TVM's JSONDatabase ignores the target, has no version, and is lost with one torn line.
    """

    def __init__(self, folder: Folder, task: Task) -> None:
        self._folder, self._task = folder, task
        self._workload = Workload(task.mod)
        self._records: dict[str, TuningRecord] = {}
        make_folder(folder)
        for trial in task.own_trials(read_trials(folder)):
            if (sch := task.replay(trial.trace)) is not None:
                self._remember(trial, sch.trace)

    def has_workload(self, mod: IRModule) -> bool:
        return is_about(self._task, mod)

    def commit_workload(self, mod: IRModule) -> Workload:
        return self._workload if self.has_workload(mod) else Workload(mod)

    def commit_tuning_record(self, record: TuningRecord) -> None:
        if not is_about(self._task, record.workload.mod, record.target):
            raise CgraError("this record is about another function or device than the database's")
        trial = self._task.trial(record.trace, cycles_of(record))
        earlier = self._records.get(json.dumps(trial.trace))
        if earlier is None or cycles_of(earlier) != trial.cycles:
            append_trial(self._folder, trial)
            self._remember(trial, record.trace)

    def get_top_k(self, workload: Workload, top_k: int) -> list[TuningRecord]:
        if not self.has_workload(workload.mod):
            return []
        counted = [record for record in self._records.values() if cycles_of(record) is not None]
        return sorted(counted, key=lambda record: cycles_of(record) or 0)[: int(top_k)]

    def get_all_tuning_records(self) -> list[TuningRecord]:
        return list(self._records.values())

    def query_tuning_record(
        self, mod: IRModule, target: Target, workload_name: str | None = None
    ) -> TuningRecord | None:
        best = self.get_top_k(self._workload, 1) if is_about(self._task, mod, target) else []
        return best[0] if best else None

    def __len__(self) -> int:
        return len(self._records)

    def _remember(self, trial: Trial, trace: s_tir.Trace) -> None:
        time = _FAILED if trial.cycles is None else float(trial.cycles)
        record = TuningRecord(trace, self._workload, [time], self._task.target)
        self._records[json.dumps(trial.trace)] = record


def cycles_of(record: TuningRecord | RunnerResult) -> int | None:
    """None for a candidate that does not count."""
    time = float(record.run_secs[0]) if record.run_secs else _FAILED
    return None if time == _FAILED else round(time)


def is_about(task: Task, mod: IRModule, target: Target | None = None) -> bool:
    """Whether `mod` holds the task's function, whose attributes MetaSchedule may have changed."""
    if target is not None and str(target) != str(task.target):
        return False
    own, given = ([(f.params, f.body) for f in m.functions.values()] for m in (task.mod, mod))
    return bool(tvm_ffi.structural_equal(own, given, map_free_vars=True))
