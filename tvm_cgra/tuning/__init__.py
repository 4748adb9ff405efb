"""Tuning on TVM's MetaSchedule, with simulated cycles as the measure."""

from tvm_cgra.tuning.database import TuningDatabase
from tvm_cgra.tuning.measure import SimulatorBuilder, SimulatorRunner
from tvm_cgra.tuning.search import PlanSearch
from tvm_cgra.tuning.selection import UntunedWarning
from tvm_cgra.tuning.session import TuningResult, tune
from tvm_cgra.tuning.space import PlanSpace
from tvm_cgra.tuning.task import Task

__all__ = [
    "PlanSearch",
    "PlanSpace",
    "SimulatorBuilder",
    "SimulatorRunner",
    "Task",
    "TuningDatabase",
    "TuningResult",
    "UntunedWarning",
    "tune",
]
