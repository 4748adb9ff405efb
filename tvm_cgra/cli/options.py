"""The arguments and options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Schedule(StrEnum):
    AUTO = "auto"
    ROWS3 = "rows3"
    TILE4X4 = "tile4x4"


File = Annotated[str, typer.Argument(metavar="FILE", help="The MLIR file; - is standard input.")]
Output = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="DIR", help="The output folder."),
]
Entry = Annotated[
    str | None, typer.Option(metavar="NAME", help="The function to compile, if there are several.")
]
Bind = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Fix a scalar argument, by its name or as argN."),
]
Target = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="cgra, llvm, dpas-simd8, dpas-simd16, or a device's FILE.toml."
    ),
]
CgraTarget = Annotated[str, typer.Option(metavar="NAME", help="cgra, or a device's FILE.toml.")]
ScheduleName = Annotated[Schedule, typer.Option("--schedule", help="How products are tiled.")]
RequireOffload = Annotated[
    bool,
    typer.Option("--require-offload", help="Offload every product, however small, or fail."),
]
Database = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Use the best schedule that `tune` stored here.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def parse_bindings(bindings: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for binding in bindings or []:
        name, equals, value = binding.partition("=")
        if not (name and equals and value):
            raise typer.BadParameter(f"expected NAME=VALUE, not {binding!r}", param_hint="--bind")
        if values.setdefault(name, value) != value:
            raise typer.BadParameter(f"{name} is given two values", param_hint="--bind")
    return values
