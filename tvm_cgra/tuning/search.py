"""MetaSchedule's search strategy: what was measured, and what is measured next."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule import CostModel, Database, MeasureCandidate, TuneContext
from tvm.s_tir.meta_schedule.runner import RunnerResult
from tvm.s_tir.meta_schedule.search_strategy import PySearchStrategy

from tvm_cgra.errors import ScheduleError
from tvm_cgra.tuning.choices import Choices, apply_choices
from tvm_cgra.tuning.database import cycles_of, is_about
from tvm_cgra.tuning.proposals import proposals
from tvm_cgra.tuning.task import Task, trace_key


@dataclass(frozen=True)
class Outcome:
    trace: s_tir.Trace
    choices: Choices
    cycles: int | None
    is_fresh: bool
    """Measured in this run, and not by what may have been another release."""


class History:
    """The latest outcome of each schedule that was tried."""

    def __init__(self, task: Task, database: Database | None) -> None:
        self._task = task
        self.outcomes: dict[str, Outcome] = {}
        for record in [] if database is None else database.get_all_tuning_records():
            if is_about(task, record.workload.mod, record.target):
                self.add(self.schedule(record.trace), cycles_of(record), is_fresh=False)

    def add(self, sch: s_tir.Schedule, cycles: int | None, is_fresh: bool) -> None:
        if self._task.admits(choices := self._task.choices(sch)):
            self.outcomes[trace_key(sch.trace)] = Outcome(sch.trace, choices, cycles, is_fresh)

    def schedule(self, trace: s_tir.Trace) -> s_tir.Schedule:
        sch = s_tir.Schedule(self._task.mod)
        trace.apply_to_schedule(sch, remove_postproc=False)
        return sch

    def best(self) -> Outcome | None:
        counted = (outcome for outcome in self.outcomes.values() if outcome.cycles is not None)
        return min(counted, key=lambda outcome: outcome.cycles or 0, default=None)


@derived_object
class PlanSearch(PySearchStrategy):
    """Measures the untuned schedule, then varies one nest at a time of the best so far.

    It stops when the database holds `trials` records, by default MetaSchedule's limit, which also
    counts records that are measured again. Candidates go out one at a time, whatever
    `num_trials_per_iter` is, so that each is stored before the next begins.
    """

    def __init__(self, task: Task, trials: int | None = None) -> None:
        self._task, self._trials = task, trials

    def _initialize_with_tune_context(self, context: TuneContext) -> None:
        self._seed = int(context.rand_state)

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int,
        design_spaces: list[s_tir.Schedule],
        database: Database | None = None,
        cost_model: CostModel | None = None,
    ) -> None:
        self._max_trials = self._trials or int(max_trials)
        self._start = design_spaces[0]
        self.history = History(self._task, database)

    def generate_measure_candidates(self) -> list[MeasureCandidate] | None:
        sch = self._next()
        # The runner makes its own inputs; TVM cannot describe scalars or run-time sizes.
        return None if sch is None else [MeasureCandidate(sch, [])]

    def notify_runner_results(
        self, measure_candidates: list[MeasureCandidate], results: list[RunnerResult]
    ) -> None:
        for candidate, result in zip(measure_candidates, results, strict=True):
            self.history.add(candidate.sch, cycles_of(result), is_fresh=True)

    def post_tuning(self) -> None:
        """Nothing is left to release."""

    def clone(self) -> PlanSearch:
        return PlanSearch(self._task, self._trials)

    def _next(self) -> s_tir.Schedule | None:
        task, history = self._task, self.history
        start, best = history.outcomes.get(trace_key(self._start.trace)), history.best()
        if start is None:
            return self._start
        # A stale figure would otherwise stay the best for ever.
        if best is not None and not best.is_fresh:
            return history.schedule(best.trace)
        if len(history.outcomes) >= self._max_trials:
            return None
        tried = [outcome.choices for outcome in history.outcomes.values()]
        for choices in proposals(task.options, tried, (best or start).choices, self._seed):
            with suppress(ScheduleError):
                return apply_choices(task.isolation, choices, task.device)
        return None
