"""The design space, as MetaSchedule's space generator."""

from __future__ import annotations

import random
from contextlib import suppress

from tvm import IRModule, s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule import TuneContext
from tvm.s_tir.meta_schedule.space_generator import PySpaceGenerator

from tvm_cgra.errors import CgraError, ScheduleError
from tvm_cgra.tuning.choices import apply_choices
from tvm_cgra.tuning.database import is_about
from tvm_cgra.tuning.task import Task

_DRAWS = 3


@derived_object
class PlanSpace(PySpaceGenerator):
    """The untuned schedule, then a few drawn afresh from every nest's options at each call.

    `PlanSearch` starts from the first. TVM's "replay-func" strategy samples from them all.
    """

    def __init__(self, task: Task) -> None:
        self.sch_rules: list[object] = []
        self.postprocs: list[object] = []
        self.mutator_probs: dict[object, float] = {}
        self._task = task
        self._random = random.Random(0)

    def _initialize_with_tune_context(self, context: TuneContext) -> None:
        if not is_about(self._task, context.mod, context.target):
            raise CgraError("tune the task's own function and device: task.mod and task.target")
        self._random.seed(int(context.rand_state))

    def generate_design_space(self, mod: IRModule) -> list[s_tir.Schedule]:
        task = self._task
        schedules = [task.untuned_schedule.copy()]
        untuned = task.choices(schedules[0])
        for _ in range(_DRAWS):
            drawn = {nest: self._random.choice(each).choice for nest, each in task.options.items()}
            with suppress(ScheduleError):
                schedules.append(apply_choices(task.isolation, {**untuned, **drawn}, task.device))
        return schedules

    def clone(self) -> PlanSpace:
        return PlanSpace(self._task)
