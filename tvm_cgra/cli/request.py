"""From the options that the commands share to a compiled function."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from tvm_cgra.cli.console import Console
from tvm_cgra.cli.options import Schedule, parse_bindings

if TYPE_CHECKING:
    from tvm import tirx

    from tvm_cgra.kernel import Kernel
    from tvm_cgra.pipeline import Lowering


def import_function(
    out: Console, file: str, entry: str | None, bind: list[str] | None
) -> tirx.PrimFunc:
    bindings = parse_bindings(bind)
    from tvm_cgra.import_mlir import import_text, read_source
    from tvm_cgra.import_mlir.source import display_name

    out.source = read_source(file)
    out.progress("importing")
    return import_text(out.source, filename=display_name(file), entry=entry, bind=bindings)


@dataclass(frozen=True)
class Request:
    """How to compile."""

    target: str
    schedule: Schedule
    require_offload: bool
    database: Path | None

    def __post_init__(self) -> None:
        if self.database is not None and self.schedule != Schedule.AUTO:
            message = f"it replaces the schedule auto, and cannot go with {self.schedule}"
            raise typer.BadParameter(message, param_hint="--database")

    def compile(self, func: tirx.PrimFunc, out: Console) -> Kernel:
        from tvm_cgra.compiler import compile

        return compile(func, schedule=self.schedule.value, database=self.database, **self._for(out))

    def lower(self, func: tirx.PrimFunc, out: Console) -> Lowering:
        """Runs nothing, unless a database's record must be compared with the untuned schedule."""
        from tvm_cgra.pipeline import lower
        from tvm_cgra.tuning.selection import build_from
        from tvm_cgra.tuning.task import Task

        if self.database is None:
            return lower(func, schedule=self.schedule.value, **self._for(out))
        return build_from(self.database, Task(func, **self._for(out))).lowering

    def _for(self, out: Console) -> dict[str, Any]:
        return {
            "target": self.target,
            "require_offload": self.require_offload,
            "progress": out.progress,
        }
