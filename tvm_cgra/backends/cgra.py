"""The CGRA: lowering to register writes, simulation, and an X-HEEP application."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from tvm import ir, s_tir, tirx

from tvm_cgra import host
from tvm_cgra.analysis import Isolation
from tvm_cgra.backends.base import Backend, Build, Progress, Run
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.picture import draw
from tvm_cgra.ir.signature import parameters_of
from tvm_cgra.report import Memory, Placement
from tvm_cgra.schedules.recipes import schedule_for_cgra
from tvm_cgra.target import cgen, cosim
from tvm_cgra.target.lowering import lowering_stages
from tvm_cgra.target.lowering.driver import BITSTREAM_KEY
from tvm_cgra.target.lowering.registers import bus_address
from tvm_cgra.target.overlap import guard_overlap

CYCLE_BUDGET = 10_000_000
"""The fabric's cycles that a build simulates before it extrapolates the rest."""


class CgraBackend(Backend):
    device: Device

    def __init__(self, device: Device) -> None:
        self.device = device
        self.name = "cgra" if device.checked_against_rtl else device.name

    def schedule(
        self, sch: s_tir.Schedule, isolation: Isolation, name: str, require_offload: bool
    ) -> dict[str, Placement]:
        reasons = schedule_for_cgra(sch, isolation, self.device, name, require_offload)
        return {block: Placement("host", reason) for block, reason in reasons.items()}

    def build(self, source: tirx.PrimFunc, scheduled: tirx.PrimFunc | None) -> CgraBuild:
        return CgraBuild(source, scheduled, self.device)


class CgraBuild(Build):
    def __init__(
        self, source: tirx.PrimFunc, scheduled: tirx.PrimFunc | None, device: Device
    ) -> None:
        self.device = device
        self.stages = dict(lowering_stages(source if scheduled is None else scheduled, device))
        self.lowered = source
        """The function that is simulated and printed as C."""
        if scheduled is not None:
            self.lowered = guard_overlap(self.stages["driver"], source, _unsigned_address)

    @cached_property
    def program(self) -> cosim.Program:
        return cosim.Program(self.lowered, self.device)

    def run(self, inputs: host.Inputs, progress: Progress, *, may_extrapolate: bool = False) -> Run:
        run = self.program.run(
            inputs,
            cycle_budget=CYCLE_BUDGET if may_extrapolate else None,
            progress=lambda cycles: progress(
                f"simulating: {cycles:,} cycles" if cycles else "simulating"
            ),
        )
        if run.outputs is not None:
            return Run(run.outputs, run.cycles)
        progress("running the launches on LLVM")
        return Run(host.run(self.stages["launches"], inputs), run.cycles)

    def describe_run(self, run: Run) -> str:
        if run.cycles and run.cycles.extrapolated:
            return "the lowered program, with its launches run on LLVM"
        return "the lowered program on the simulator"

    def listings(self) -> dict[str, Callable[[], str]]:
        def c_source() -> str:
            flat = cgen.prepare(self.lowered, self.device)
            return cgen.emit(flat)[f"{flat.name}.c"]

        return {"c": c_source}

    def files(self, sample: host.Inputs, reference: host.Reference) -> dict[str, str | bytes]:
        files: dict[str, str | bytes] = {**cgen.emit(self.program.flat)}
        files["main.c"] = cgen.self_check(self.program.flat, sample, reference)
        for parameter in parameters_of(self.lowered):
            if parameter.static_data and parameter.key.startswith(BITSTREAM_KEY):
                words = np.frombuffer(parameter.static_data, "<u4").tolist()
                files[f"{parameter.key}.hex"] = "".join(f"0x{word:08x}\n" for word in words)
                files[f"{parameter.key}.svg"] = draw(words, self.device, parameter.key)
        return files

    def holds(self, sample: host.Inputs) -> bool:
        return self._layout(sample).fits

    def _layout(self, sample: host.Inputs) -> cgen.MemoryMap:
        return self.program.flat.memory_map(host.bind_arguments(self.lowered, sample).sizes)

    def memory(self, sample: host.Inputs) -> Memory:
        layout = self._layout(sample)
        code, code_available = self.program.flat.code_bytes, self.device.memory.code_bytes
        return Memory(
            workspace=layout.workspace_bytes,
            needed=layout.ram_needed,
            available=layout.ram_available,
            code=code,
            code_available=code_available,
            fits=layout.fits and code <= code_available,
        )


def _unsigned_address(element: ir.TensorLoad) -> ir.Expr:
    return bus_address(element).astype("uint32")
