"""The compiler's own time and memory, each command in a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sources import EXAMPLES, Gemm, Table


def times() -> Table:
    """wall time and peak memory of the command line"""
    yield "command", "seconds", "goal", "MB"
    with tempfile.TemporaryDirectory() as folder:
        cube = Path(folder, "1024-cube.mlir")
        cube.write_text(Gemm(1024, 1024, 1024).mlir())
        goals = dict.fromkeys(sorted(EXAMPLES.glob("*.mlir")), 5) | {cube: 60}
        # A child starts with this process's memory, which is more than `--help` needs.
        yield *_measured("--help", 0.3, ["--help"], folder)[:-1], ""
        for path, goal in goals.items():
            yield _measured(f"build {path.name}", goal, ["build", str(path)], folder)
        tune = ["tune", str(EXAMPLES / "gemm.mlir"), "--trials", "64", "--database", "trials"]
        yield _measured("tune gemm.mlir, 64 trials", 60, tune, folder)


def _measured(title: str, goal: float, arguments: list[str], folder: str) -> tuple[object, ...]:
    command = [sys.executable, "-m", "tvm_cgra", *arguments]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise SystemExit(f"{title} failed:\n{output.read()}")
    return title, f"{seconds:.2f}", goal, usage.ru_maxrss // 1024
