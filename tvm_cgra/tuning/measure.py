"""MetaSchedule's builder and runner, in this process."""

from __future__ import annotations

import shutil
import tempfile
import textwrap
import weakref
from pathlib import Path

import tvm_ffi
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule.builder import BuilderInput, BuilderResult, PyBuilder
from tvm.s_tir.meta_schedule.runner import PyRunner, RunnerFuture, RunnerInput, RunnerResult

from tvm_cgra.errors import CgraError
from tvm_cgra.pipeline import Lowering, sole_function
from tvm_cgra.tuning.task import Task

_LONGEST_REASON = 200

# Ctrl-C inside TVM would come out as a RuntimeError, and be stored as a candidate's failure.
tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)


@derived_object
class SimulatorBuilder(PyBuilder):
    """Lowers each candidate to the program that a build would ship."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.artifacts: dict[str, Lowering] = {}
        self._scratch = tempfile.mkdtemp(prefix="tvm-cgra-")
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)

    def build(self, build_inputs: list[BuilderInput]) -> list[BuilderResult]:
        return [self._build(candidate) for candidate in build_inputs]

    def _build(self, candidate: BuilderInput) -> BuilderResult:
        try:
            lowering = self.task.lower(sole_function(candidate.mod))
        except Exception as error:
            return BuilderResult(None, describe_failure(error))
        # MetaSchedule's default callbacks delete an artifact's folder, so each has an empty one.
        path = str(Path(tempfile.mkdtemp(dir=self._scratch), "program"))
        self.artifacts[path] = lowering
        return BuilderResult(path, None)


@derived_object
class SimulatorRunner(PyRunner):
    """Verifies what `builder` made, and reports its simulated cycles in place of seconds."""

    def __init__(self, builder: SimulatorBuilder) -> None:
        self._builder = builder

    def run(self, runner_inputs: list[RunnerInput]) -> list[RunnerFuture]:
        return [_finished(self._run(each.artifact_path)) for each in runner_inputs]

    def _run(self, path: str) -> RunnerResult:
        lowering = self._builder.artifacts.pop(path)
        try:
            return RunnerResult([float(self._builder.task.measure(lowering).cycles)], None)
        except Exception as error:
            return RunnerResult(None, describe_failure(error))


def describe_failure(error: Exception) -> str:
    """Why a candidate does not count. Even a fault of the compiler only rules out that one."""
    message = error.message if isinstance(error, CgraError) else repr(error)
    return textwrap.shorten(message, _LONGEST_REASON)


def _finished(result: RunnerResult) -> RunnerFuture:
    return RunnerFuture(lambda: True, lambda: result)
