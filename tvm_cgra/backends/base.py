"""The interface of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tvm import s_tir, tirx

from tvm_cgra.analysis import Isolation
from tvm_cgra.fabric.device import Device
from tvm_cgra.host import Inputs, Outputs, Reference
from tvm_cgra.report import Memory, Placement
from tvm_cgra.target.cosim import Cycles

SCHEDULED = "the scheduled function on LLVM"

Progress = Callable[[str], None]
"""Told what long work is doing."""


def quiet(_: str) -> None:
    """Progress that nobody watches."""


@dataclass(frozen=True)
class Run:
    """One call of a compiled function."""

    outputs: Outputs
    """Every buffer argument as the call left it, as `argN`, and each `resultN`."""
    cycles: Cycles | None = None
    """None on targets that are not simulated."""


class Build(ABC):
    """A scheduled function on its way to one target."""

    stages: dict[str, tirx.PrimFunc]
    """The program after each pass that follows scheduling."""
    mantissa_bits: int | None = None
    """How much of each float factor counts, where the target drops some."""

    @abstractmethod
    def run(self, inputs: Inputs, progress: Progress, *, may_extrapolate: bool = False) -> Run:
        """Run what will be shipped."""

    @abstractmethod
    def describe_run(self, run: Run) -> str:
        """What gave a run's outputs, as a noun phrase."""

    def listings(self) -> dict[str, Callable[[], str]]:
        """The last stages, whose programs are not TensorIR."""
        return {}

    def files(self, sample: Inputs, reference: Reference) -> dict[str, str | bytes]:
        return {}

    def holds(self, sample: Inputs) -> bool:
        """Whether the target has room for the data of a call."""
        return True

    def memory(self, sample: Inputs) -> Memory | None:
        return None


class Backend(ABC):
    name: str
    device: Device | None = None

    @abstractmethod
    def schedule(
        self, sch: s_tir.Schedule, isolation: Isolation, name: str, require_offload: bool
    ) -> dict[str, Placement]:
        """Apply a named schedule, and place the blocks that it gives no fabric."""

    @abstractmethod
    def build(self, source: tirx.PrimFunc, scheduled: tirx.PrimFunc | None) -> Build:
        """`scheduled` is None where scheduling found nothing to change."""
