"""Checking what is shipped against the source function."""

from __future__ import annotations

from tvm import tirx

from tvm_cgra import host
from tvm_cgra.backends.base import SCHEDULED, Build, Progress, Run


class Verifier:
    """The source on LLVM, as the reference for one build."""

    def __init__(self, source: tirx.PrimFunc, build: Build, progress: Progress) -> None:
        progress("compiling the reference")
        self.reference = host.Reference(source)
        self.samples = host.sample_inputs(source, reference=self.reference, fits=build.holds)
        self._build = build
        self._progress = progress

    def verify(self, scheduled: tirx.PrimFunc) -> tuple[tuple[str, ...], Run]:
        """What was found equal to the reference on every sample, and the first sample's run."""
        on_llvm = host.Executable(scheduled)
        checks, runs = [SCHEDULED], []
        for inputs in self.samples:
            self._progress("running the reference")
            expected = self.reference(inputs)
            self._progress("running the scheduled function")
            host.check_equal(expected, on_llvm(inputs), SCHEDULED, self._build.mantissa_bits)
            runs.append(self._checked(inputs, expected, may_extrapolate=True))
            checks.append(self._build.describe_run(runs[-1]))
        return tuple(dict.fromkeys(checks)), runs[0]

    def run(self, inputs: host.Inputs) -> Run:
        """Run a caller's inputs, after the reference has found every access in bounds."""
        return self._checked(inputs, self.reference(inputs), may_extrapolate=False)

    def _checked(self, inputs: host.Inputs, expected: host.Outputs, may_extrapolate: bool) -> Run:
        build = self._build
        run = build.run(inputs, self._progress, may_extrapolate=may_extrapolate)
        host.check_equal(expected, run.outputs, build.describe_run(run), build.mantissa_bits)
        return run
