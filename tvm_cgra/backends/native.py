"""The targets that run on this machine: a library for its processor, and emulated DPAS."""

from __future__ import annotations

import tempfile
from functools import cached_property
from pathlib import Path

from tvm import ir, s_tir, tirx

from tvm_cgra import host
from tvm_cgra.analysis import Isolation
from tvm_cgra.backends.base import SCHEDULED, Backend, Build, Progress, Run
from tvm_cgra.errors import CgraError, ScheduleError
from tvm_cgra.ir.signature import name_of
from tvm_cgra.report import Placement
from tvm_cgra.schedules.cpu import block_for_cpu
from tvm_cgra.schedules.dpas import dpas_intrinsics, tensorize_dpas
from tvm_cgra.target.cgen.names import function_name
from tvm_cgra.target.legality import Table
from tvm_cgra.target.overlap import guard_overlap


class LlvmBackend(Backend):
    name = "llvm"

    def schedule(
        self, sch: s_tir.Schedule, isolation: Isolation, name: str, require_offload: bool
    ) -> dict[str, Placement]:
        _require_auto(name, self.name)
        for product in isolation.products:
            block_for_cpu(sch, sch.get_sblock(product.block))
        placement = Placement("host", "blocked, vectorised and threaded for this machine")
        return {product.block: placement for product in isolation.products}

    def build(self, source: tirx.PrimFunc, scheduled: tirx.PrimFunc | None) -> Build:
        return _Library(source, scheduled)


class DpasBackend(Backend):
    def __init__(self, table: Table) -> None:
        self.name = table.name
        self._table = table
        self._mantissa_bits: int | None = None

    def schedule(
        self, sch: s_tir.Schedule, isolation: Isolation, name: str, require_offload: bool
    ) -> dict[str, Placement]:
        _require_auto(name, self.name)
        return {p.block: self._place(sch, sch.get_sblock(p.block)) for p in isolation.products}

    def build(self, source: tirx.PrimFunc, scheduled: tirx.PrimFunc | None) -> Build:
        return _Emulation(source if scheduled is None else scheduled, self._mantissa_bits)

    def _place(self, sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> Placement:
        try:
            intrinsics = dpas_intrinsics(sch.get(block), self._table)
            names = tensorize_dpas(sch, block, self._table)
        except ScheduleError as error:
            return Placement("host", error.message)
        reason = f"tensorized for {self.name}, which is emulated on LLVM and emits no GPU code"
        if intrinsics and (bits := intrinsics[0].mantissa_bits):
            self._mantissa_bits = bits
            reason += f"; tf32 keeps {bits} bits of each factor's mantissa"
        return Placement("host", reason, tuple(names))


class _Library(Build):
    def __init__(self, source: tirx.PrimFunc, scheduled: tirx.PrimFunc | None) -> None:
        self.stages = {}
        self._func = source
        if scheduled is not None:
            self._func = guard_overlap(host.lower_blocks(scheduled), source, _pointer)
        self._folder = tempfile.TemporaryDirectory()

    @cached_property
    def _path(self) -> Path:
        path = Path(self._folder.name, f"{function_name(name_of(self._func))}.so")
        host.export_library(self._func, path)
        return path

    def run(self, inputs: host.Inputs, progress: Progress, *, may_extrapolate: bool = False) -> Run:
        return Run(host.run_library(self._func, self._path, inputs))

    def describe_run(self, run: Run) -> str:
        return "the library"

    def files(self, sample: host.Inputs, reference: host.Reference) -> dict[str, str | bytes]:
        return {self._path.name: self._path.read_bytes()}


class _Emulation(Build):
    def __init__(self, func: tirx.PrimFunc, mantissa_bits: int | None) -> None:
        self.stages = {}
        self.mantissa_bits = mantissa_bits
        self._executable = host.Executable(func)

    def run(self, inputs: host.Inputs, progress: Progress, *, may_extrapolate: bool = False) -> Run:
        return Run(self._executable(inputs))

    def describe_run(self, run: Run) -> str:
        return SCHEDULED


def _pointer(element: ir.TensorLoad) -> ir.Expr:
    return tirx.reinterpret("uint64", tirx.address_of(element))


def _require_auto(schedule: str, target: str) -> None:
    if schedule != "auto":
        raise CgraError(f"the schedule {schedule!r} is for the CGRA; {target} has only 'auto'")
