"""A compiled and verified function."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from tvm_cgra.admission import check_admissible
from tvm_cgra.backends import Run
from tvm_cgra.backends.base import Progress
from tvm_cgra.errors import CgraError
from tvm_cgra.host import Inputs, bind_arguments, lower_blocks
from tvm_cgra.host.arguments import input_parameters
from tvm_cgra.host.steering import Steering
from tvm_cgra.ir.signature import name_of, parameters_of
from tvm_cgra.ir.visit import written_buffers
from tvm_cgra.output import write_folder
from tvm_cgra.pipeline import Lowering
from tvm_cgra.report import NestReport, Report
from tvm_cgra.survey import count_macs
from tvm_cgra.target.cgen.names import function_name
from tvm_cgra.target.selection import pass_shapes
from tvm_cgra.verification import Verifier


class Kernel:
    """What `tvm_cgra.compile` returns."""

    def __init__(self, lowering: Lowering, progress: Progress) -> None:
        check_admissible(lowering.source)
        self.stages = lowering.stages
        """The program after each stage, from "imported" on."""
        self.build = lowering.build
        self._lowering = lowering
        self._plain = lower_blocks(lowering.source)
        self._verifier = Verifier(lowering.source, lowering.build, progress)
        self._checks, run = self._verifier.verify(self.stages["scheduled"])
        self.report = self.report_for(self._verifier.samples[0], run)

    @property
    def name(self) -> str:
        """The function's name in C."""
        return function_name(name_of(self.stages["imported"]))

    @cached_property
    def written(self) -> tuple[str, ...]:
        """The keys of the arguments that a call changes."""
        buffers = written_buffers(self._plain.body)
        return tuple(p.key for p in input_parameters(self._plain) if p.var in buffers)

    def run(self, inputs: Inputs) -> Run:
        """Run on `arg0`, `arg1`, ..., which stay as they are. A CGRA is simulated."""
        if not isinstance(inputs, Mapping):
            raise CgraError(f"run takes a dict of arg0, arg1, ..., not {type(inputs).__name__}")
        return self._verifier.run(inputs)

    def __call__(self, *arguments: Any) -> Any:
        """Call as the source is called: arrays change in place, and results are returned."""
        passed = input_parameters(self._plain)
        if len(arguments) != len(passed):
            raise CgraError(f"{self.name} takes {len(passed)} arguments, not {len(arguments)}")
        inputs = {parameter.key: value for parameter, value in zip(passed, arguments, strict=True)}
        _check_writable(inputs, self.written)
        outputs = self.run(inputs).outputs
        for key in self.written:
            inputs[key][...] = outputs[key]
        results = tuple(outputs[p.key] for p in parameters_of(self._plain) if p.is_result)
        return results[0] if len(results) == 1 else results or None

    def report_for(self, inputs: Inputs, run: Run) -> Report:
        """The report, with the cycles and the memory of one call."""
        lowering = self._lowering
        source, isolation, device = lowering.source, lowering.isolation, lowering.backend.device
        sizes = bind_arguments(source, inputs).sizes
        steering = Steering(self._plain).roles
        return Report(
            function=name_of(source),
            target=lowering.backend.name,
            schedule=lowering.schedule,
            checked_against_rtl=device.checked_against_rtl if device else None,
            products=lowering.products,
            elementwise=lowering.elementwise,
            not_taken=tuple(NestReport(miss.location, miss.reason) for miss in isolation.misses),
            verified=True,
            checks=self._checks,
            cases=len(self._verifier.samples),
            cycles=run.cycles,
            macs=count_macs(isolation, sizes),
            port_limit=max((m * n for m, n in pass_shapes(device)), default=0) if device else None,
            memory=self.build.memory(inputs),
            sizes={var.name: value for var, value in sizes.items() if var in steering},
        )

    def files(self) -> dict[str, str | bytes]:
        """The contents of the output folder, by file name."""
        return {
            **self.build.files(self._verifier.samples[0], self._verifier.reference),
            "imported.py": self.stages["imported"].script() + "\n",
            "scheduled.py": self.stages["scheduled"].script() + "\n",
            "report.txt": f"{self.report}\n",
            "report.json": json.dumps(self.report.to_json(), indent=2) + "\n",
        }

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write the output folder, completely or not at all."""
        write_folder(folder, self.files())


def _check_writable(inputs: Inputs, changing: tuple[str, ...]) -> None:
    for key in changing:
        if not isinstance(inputs[key], np.ndarray) or not inputs[key].flags.writeable:
            raise CgraError(f"{key} is written, so it must be a writable numpy array")
    # Arguments are copied to the device one by one, which would hide that they share memory.
    arrays = [key for key, value in inputs.items() if isinstance(value, np.ndarray)]
    for one, other in combinations(arrays, 2):
        if (one in changing or other in changing) and np.shares_memory(inputs[one], inputs[other]):
            raise CgraError(f"{one} and {other} share memory, and one is written; pass a copy")
