"""The commands. Each imports what it needs, so that `--help` answers at once."""

from __future__ import annotations

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tvm_cgra.cli import options
from tvm_cgra.cli.console import Console, console
from tvm_cgra.cli.interruption import exit_when_interrupted
from tvm_cgra.cli.request import Request, import_function
from tvm_cgra.cli.tuning_text import format_tuning, tuning_json
from tvm_cgra.report_text import format_report

if TYPE_CHECKING:
    from tvm_cgra.report import Report

_MOST_NESTS_ON_SCREEN = 6

app = typer.Typer(
    help="Compile the matrix products in MLIR for the STRELA CGRA.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def build(
    file: options.File,
    output: options.Output = None,
    entry: options.Entry = None,
    bind: options.Bind = None,
    target: options.Target = "cgra",
    schedule: options.ScheduleName = options.Schedule.AUTO,
    require_offload: options.RequireOffload = False,
    database: options.Database = None,
    as_json: options.Json = False,
) -> None:
    """Compile and verify a function, and write it to DIR (default: build/<function>)."""
    request = Request(target, schedule, require_offload, database)
    with console(as_json) as out:
        kernel = request.compile(import_function(out, file, entry, bind), out)
        output = output or Path("build", kernel.name)
        out.progress("writing")
        kernel.export(output)
        _print_report(out, kernel.report, as_json, output)


@app.command()
def run(
    file: options.File,
    inputs: Annotated[Path, typer.Option(metavar="IN.npz", help="arg0, arg1, ...")],
    outputs: Annotated[Path, typer.Option(metavar="OUT.npz", help="Gets memrefs and results.")],
    output: options.Output = None,
    entry: options.Entry = None,
    bind: options.Bind = None,
    target: options.Target = "cgra",
    schedule: options.ScheduleName = options.Schedule.AUTO,
    require_offload: options.RequireOffload = False,
    database: options.Database = None,
    as_json: options.Json = False,
) -> None:
    """Compile a function and run it on the simulator with your arrays."""
    request = Request(target, schedule, require_offload, database)
    with console(as_json) as out:
        func = import_function(out, file, entry, bind)
        from tvm_cgra import host

        arrays = host.read_npz(inputs)
        host.bind_arguments(func, arrays, allow_flat=False)
        kernel = request.compile(func, out)
        result = kernel.run(arrays)
        if output is not None:
            kernel.export(output)
        host.write_npz(outputs, result.outputs)
        _print_report(out, kernel.report_for(arrays, result), as_json, outputs)


@app.command()
def tune(
    file: options.File,
    database: Annotated[Path, typer.Option(metavar="DIR", help="Keeps the trials.")],
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, help="In all, with those that DIR already holds.")
    ] = 64,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed repeats a run.")] = 0,
    entry: options.Entry = None,
    bind: options.Bind = None,
    target: options.CgraTarget = "cgra",
    require_offload: options.RequireOffload = False,
    as_json: options.Json = False,
) -> None:
    """Search for a faster schedule on the simulator, for `build --database DIR`."""
    with console(as_json) as out:
        func = import_function(out, file, entry, bind)
        from tvm_cgra import tuning

        try:
            result = tuning.tune(
                func,
                database,
                trials=trials,
                seed=seed,
                target=target,
                require_offload=require_offload,
                progress=out.progress,
                on_trial=out.log,
            )
        except KeyboardInterrupt:
            out.log(f"interrupted; {database} keeps the finished trials, and this command resumes")
            raise
        if as_json:
            out.print_json(tuning_json(result, database))
        else:
            out.print(format_tuning(result, trials, database, _MOST_NESTS_ON_SCREEN))


@app.command()
def show(
    file: options.File,
    stage: Annotated[str, typer.Option(metavar="NAME", help="A stage; `all` prints each.")] = "all",
    entry: options.Entry = None,
    bind: options.Bind = None,
    target: options.Target = "cgra",
    schedule: options.ScheduleName = options.Schedule.AUTO,
    require_offload: options.RequireOffload = False,
    database: options.Database = None,
) -> None:
    """Print the program after a stage.

    The stages are imported, isolated and scheduled, and for a CGRA regions, versions, scaled,
    panels, packed, ordered, running-sums, double-buffered, launches, driver and c.
    """
    request = Request(target, schedule, require_offload, database)
    with console() as out:
        texts = request.lower(import_function(out, file, entry, bind), out).listings()
        if stage == "all":
            out.print("\n\n".join(f"# ---- {name} ----\n{text()}" for name, text in texts.items()))
        elif stage in texts:
            out.print(texts[stage]())
        else:
            raise typer.BadParameter(
                f"{stage!r} is not one of {', '.join(texts)}", param_hint="--stage"
            )


@app.command()
def simulate(
    spec: Annotated[Path, typer.Argument(metavar="SPEC.toml", help="The bitstream and streams.")],
    output: options.Output = None,
    target: options.CgraTarget = "cgra",
    as_json: options.Json = False,
) -> None:
    """Run your own bitstream, draw it in DIR (default: build), and explain a hang."""
    with console(as_json) as out:
        from tvm_cgra.fabric.device import load_device
        from tvm_cgra.fabric.manual_run import run_manual
        from tvm_cgra.output import write_file

        result = run_manual(spec, load_device(target))
        picture = (output or Path("build")) / f"{spec.stem}.svg"
        write_file(picture, result.svg)
        if as_json:
            out.print_json(result.as_dict() | {"picture": str(picture)})
        else:
            out.print(f"{result.summary()}\nwrote {picture}")
    if result.fault is not None:
        print(f"error: {result.fault}", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def intrinsics(target: options.Target = "cgra", as_json: options.Json = False) -> None:
    """Print a target's legality table."""
    with console(as_json) as out:
        from tvm_cgra.fabric.device import load_device
        from tvm_cgra.target import legality

        table = legality.table_for(load_device(target) if target.endswith(".toml") else target)
        if as_json:
            out.print_json(legality.to_json(table))
        else:
            out.print(legality.describe(table))


def main() -> None:
    # Paths and names need not be text in the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_when_interrupted()
    app(prog_name="tvm-cgra")


def _print_report(out: Console, report: Report, as_json: bool, written: Path) -> None:
    if as_json:
        out.print_json(report.to_json() | {"output": str(written)})
    else:
        out.print(f"{format_report(report, _MOST_NESTS_ON_SCREEN)}\n{'wrote':<12}{written}")
