"""One function to tune for one device."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tvm import s_tir, tirx

from tvm_cgra.analysis import isolate_products
from tvm_cgra.backends import Target, backend_for
from tvm_cgra.backends.base import Progress, quiet
from tvm_cgra.errors import CgraError
from tvm_cgra.ir.signature import name_of
from tvm_cgra.kernel import Kernel
from tvm_cgra.pipeline import Function, Lowering, lower_scheduled, sole_function
from tvm_cgra.report import Placement
from tvm_cgra.target.registration import tvm_target
from tvm_cgra.tuning.choices import HOST, Choices, Option, list_options, read_choices
from tvm_cgra.tuning.identity import function_digest
from tvm_cgra.tuning.journal import Trial

_FASTER_ON_THE_HOST = Placement("host", "tuning chose the host")


@dataclass(frozen=True, eq=False)
class Measured:
    """A lowering that was verified and simulated."""

    lowering: Lowering
    kernel: Kernel

    @property
    def cycles(self) -> int:
        assert self.kernel.report.cycles is not None
        return self.kernel.report.cycles.total

    @property
    def fits(self) -> bool:
        assert self.kernel.report.memory is not None
        return self.kernel.report.memory.fits


class Task:
    """What the tuner's pieces share. `mod` and `target` are the arguments of `tune_tir`."""

    def __init__(
        self,
        func: Function,
        *,
        target: Target = "cgra",
        require_offload: bool = False,
        progress: Progress = quiet,
    ) -> None:
        self.source, self._backend = sole_function(func), backend_for(target)
        if self._backend.device is None:
            raise CgraError(f"only a CGRA is tuned, and the target {self._backend.name} is none")
        self.device = self._backend.device
        self.target = tvm_target(self.device)
        self._require_offload = require_offload
        self._progress = progress
        progress("finding products")
        self.isolation = isolate_products(self.source)
        self.mod = s_tir.Schedule(self.isolation.func).mod

    @cached_property
    def options(self) -> dict[str, list[Option]]:
        return list_options(self.isolation, self.device, self._require_offload)

    @property
    def untuned_schedule(self) -> s_tir.Schedule:
        return self._auto[0]

    @cached_property
    def untuned(self) -> Measured:
        """The build that `auto` makes today."""
        sch, placements = self._auto
        lowering = self._lower(sch.mod["main"], "auto", placements)
        return Measured(lowering, Kernel(lowering, self._progress))

    def lower(self, scheduled: tirx.PrimFunc) -> Lowering:
        """A candidate on its way to the device, exactly as a build lowers it."""
        on_host = {product.block: _FASTER_ON_THE_HOST for product in self.isolation.products}
        return self._lower(scheduled, "tuned", on_host | self._auto[1])

    def measure(self, lowering: Lowering) -> Measured:
        """Verify and simulate a candidate, or raise why it does not count."""
        candidate = Measured(lowering, Kernel(lowering, self._progress))
        if not candidate.fits and self.untuned.fits:
            raise CgraError("it does not fit the RAM, and the untuned schedule does")
        return candidate

    def choices(self, sch: s_tir.Schedule) -> Choices:
        return read_choices(self.isolation, sch)

    def admits(self, choices: Choices) -> bool:
        """Whether a record of another run keeps to this one's `require_offload`."""
        products = self.isolation.products
        return not self._require_offload or all(choices[p.block] != HOST for p in products)

    def trial(self, trace: s_tir.Trace, cycles: int | None) -> Trial:
        return Trial(name_of(self.source), *self._key, cycles, json.loads(trace_key(trace)))

    def own_trials(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those of this function on this device; of each trace, the latest measurement."""
        own = (trial for trial in trials if (trial.function, trial.device) == self._key)
        return list({json.dumps(trial.trace): trial for trial in own}.values())

    def replay(self, trace: list[Any]) -> s_tir.Schedule | None:
        """The schedule of a stored trace, or None if this release cannot apply it."""
        sch = s_tir.Schedule(self.mod)
        try:
            s_tir.Trace.apply_json_to_schedule(trace, sch)
            self.choices(sch)
        except (CgraError, s_tir.ScheduleError, RuntimeError, TypeError, ValueError, LookupError):
            return None
        return sch

    @cached_property
    def _key(self) -> tuple[str, str]:
        return function_digest(self.source), self.device.fingerprint

    @cached_property
    def _auto(self) -> tuple[s_tir.Schedule, dict[str, Placement]]:
        self._progress("scheduling")
        sch = s_tir.Schedule(self.mod)
        return sch, self._backend.schedule(sch, self.isolation, "auto", self._require_offload)

    def _lower(self, func: tirx.PrimFunc, name: str, placements: dict[str, Placement]) -> Lowering:
        return lower_scheduled(
            self.source,
            self.isolation,
            self._backend,
            func,
            name=name,
            placements=placements,
            require_offload=self._require_offload,
            progress=self._progress,
        )


def trace_key(trace: s_tir.Trace) -> str:
    """A trace as JSON text, without the look-ups that lead to nothing."""
    written = trace.simplified(remove_postproc=True).as_json()
    return json.dumps(written, default=lambda literal: literal.value)
