"""A report as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tvm_cgra.errors import Location

if TYPE_CHECKING:
    from tvm_cgra.report import Report

_WIDTH = 100
_INDENT = 12
_BAR = 30


def format_report(report: Report, most_nests: int | None = None) -> str:
    """The report, listing at most `most_nests` of each kind of nest."""
    sections = {
        "products": _shortened(_products(report), most_nests) or ["none found"],
        "elementwise": _shortened(
            [f"{_at(nest.location)}cgra: {nest.reason}" for nest in report.elementwise], most_nests
        ),
        "not taken": _shortened(
            [f"{_at(nest.location)}{nest.reason}" for nest in report.not_taken], most_nests
        ),
        "cycles": list(_cycles(report)),
        "memory": list(_memory(report)),
        "verified": [_verification(report)],
    }
    lines = [f"{report.function}: target {report.target}, schedule {report.schedule}"]
    for title, entries in sections.items():
        for number, entry in enumerate(entries):
            lines += textwrap.wrap(
                entry,
                _WIDTH,
                initial_indent=("" if number else title).ljust(_INDENT),
                subsequent_indent=" " * (_INDENT + 2),
                break_on_hyphens=False,
            )
    return "\n".join(lines)


def _at(location: Location | None) -> str:
    return "" if location is None else f"line {location.line}: "


def _shortened(entries: list[str], most: int | None) -> list[str]:
    if most is None or len(entries) <= most:
        return entries
    return [*entries[: most - 1], f"and {len(entries) - most + 1} more; --json lists them all"]


def _products(report: Report) -> list[str]:
    return [
        f"{_at(product.location)}{product.shape} on {product.placement}: {product.reason}"
        + (f" ({', '.join(product.intrinsics)})" if product.intrinsics else "")
        for product in report.products
    ]


def _cycles(report: Report) -> Iterator[str]:
    cycles = report.cycles
    if cycles is None:
        return
    sizes = ", ".join(f"{name}={value}" for name, value in report.sizes.items())
    yield f"{cycles.total:,} simulated, host included, for operands in interleaved RAM" + (
        f", at {sizes}" if sizes else ""
    )
    if cycles.launches:
        for part in ("configuring", "streaming", "stalled", "host"):
            count = getattr(cycles, part)
            share = count / max(cycles.total, 1)
            yield f"{part:<11} {count:>13,} {share:>4.0%} {'#' * round(share * _BAR)}"
    if report.macs and cycles.launches:
        yield (
            f"{report.macs / cycles.total:.2f} MAC a cycle in {cycles.launches:,} launches; "
            f"the ports feed {report.port_limit} with 32-bit words"
        )
    elif report.macs:
        yield f"{cycles.total / report.macs:.1f} cycles a MAC, all on the host"
    if cycles.extrapolated:
        yield (
            f"{cycles.extrapolated:,} of these are extrapolated from the launches before them; "
            f"{cycles.total - cycles.extrapolated:,} were simulated"
        )
    if not report.checked_against_rtl:
        yield "this device has not been checked against RTL"


def _memory(report: Report) -> Iterator[str]:
    if (memory := report.memory) is None:
        return
    yield (
        f"{memory.workspace:,} bytes of workspace; needs {memory.needed:,} bytes of RAM, "
        f"and the device has {memory.available:,}"
    )
    if 2 * memory.code > memory.code_available:
        yield f"about {memory.code:,} bytes of code, and the device has {memory.code_available:,}"
    if not memory.fits:
        yield "the kernel DOES NOT FIT the device"


def _verification(report: Report) -> str:
    cases = f"{report.cases} sets" if report.cases > 1 else "one set"
    return f"{' and '.join(report.checks)}: equal to the source on LLVM, on {cases} of inputs"
