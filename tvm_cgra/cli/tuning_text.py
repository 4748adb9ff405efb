"""What `tune` prints at the end."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tvm_cgra.report_text import format_report

if TYPE_CHECKING:
    from tvm_cgra.tuning import TuningResult


def format_tuning(result: TuningResult, asked: int, database: Path, most_nests: int) -> str:
    """The best build's report, and how it was found."""
    trials = f"{result.trials} trials in {database}: {result.new_trials} new"
    trials += f", {result.failed_trials} failed" if result.failed_trials else ""
    trials += "; there are no more candidates" if result.trials < asked else ""
    gain = 1 - result.cycles / max(result.untuned_cycles, 1)
    best = f"best {result.cycles:,} cycles, untuned {result.untuned_cycles:,}: {gain:.1%} fewer"
    return (
        f"{format_report(result.kernel.report, most_nests)}\n{'tuning':<12}{trials}\n{'':<12}{best}"
    )


def tuning_json(result: TuningResult, database: Path) -> dict[str, Any]:
    choices = {
        block: choice if isinstance(choice, str) else asdict(choice)
        for block, choice in result.choices.items()
    }
    tuning = {
        "database": str(database),
        "trials": result.trials,
        "new_trials": result.new_trials,
        "failed_trials": result.failed_trials,
        "untuned_cycles": result.untuned_cycles,
        "choices": choices,
    }
    return result.kernel.report.to_json() | {"tuning": tuning}
