"""What a build found, decided, measured and verified."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tvm_cgra.errors import Location

if TYPE_CHECKING:
    from tvm_cgra.target.cosim import Cycles


@dataclass(frozen=True)
class Placement:
    """Where a nest runs, why or how, and with which intrinsics."""

    place: Literal["cgra", "host"]
    reason: str
    intrinsics: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProductReport:
    """A product of an m x k and a k x n matrix. A size that is known at run time is None."""

    block: str
    location: Location | None
    m: int | None
    n: int | None
    k: int | None
    shape: str
    """The sizes in words, batch first, with the source's names for run-time ones."""
    placement: Literal["cgra", "host"]
    reason: str
    intrinsics: tuple[str, ...]


@dataclass(frozen=True)
class NestReport:
    """A nest other than a product."""

    location: Location | None
    reason: str


@dataclass(frozen=True)
class Memory:
    """Bytes."""

    workspace: int
    needed: int
    available: int
    code: int
    """An estimate."""
    code_available: int
    fits: bool
    """Both the data and the code."""


@dataclass(frozen=True)
class Report:
    function: str
    target: str
    schedule: str
    checked_against_rtl: bool | None
    """None for a target that is no CGRA."""
    products: tuple[ProductReport, ...]
    elementwise: tuple[NestReport, ...]
    """The elementwise nests that run on the CGRA."""
    not_taken: tuple[NestReport, ...]
    """The nests that look like products, and why they are not."""
    verified: bool
    checks: tuple[str, ...]
    """What was found equal to the reference."""
    cases: int
    cycles: Cycles | None
    macs: int
    """Of the products, in the call whose cycles are given."""
    port_limit: int | None
    """The MACs a cycle that the ports can feed with 32-bit words."""
    memory: Memory | None
    sizes: dict[str, int] = field(default_factory=dict)
    """The run-time sizes of the call whose cycles are given."""

    def to_json(self) -> dict[str, Any]:
        """Plain data. Each location is `file:line:column`, and has its `line` beside it."""
        data = asdict(self)
        for group in ("products", "elementwise", "not_taken"):
            for entry, nest in zip(data[group], getattr(self, group), strict=True):
                entry["location"] = nest.location and str(nest.location)
                entry["line"] = nest.location and nest.location.line
        return data | {"cycles": data["cycles"] or {"total": None}}

    def __str__(self) -> str:
        from tvm_cgra.report_text import format_report

        return format_report(self)
