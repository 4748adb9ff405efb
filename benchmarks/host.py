"""`--target llvm` beside numpy, with equal threads. Run this file to print the comparison."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import tvm
from tvm import s_tir, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.schedules.cpu import apply_cpu_blocking, block_for_cpu

SHAPES = [(512, 512, 512), (509, 509, 509), (511, 513, 507)]
GOALS = {"int32": 50.0, "float32": 0.8}
"""The least speed, as a multiple of numpy's."""
_SECONDS_EACH = 0.4


@dataclass(frozen=True)
class Row:
    dtype: str
    shape: str
    threads: int
    seconds: float
    numpy_seconds: float

    @property
    def speedup(self) -> float:
        return self.numpy_seconds / self.seconds


def compare_with_numpy(threads: int | None = None) -> list[Row]:
    """Measure in a fresh process, as both libraries fix their threads when they load."""
    count = str(threads or os.cpu_count())
    # Without these variables OpenBLAS picks its best kernel for this processor.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"OPENBLAS_NUM_THREADS": count, "TVM_NUM_THREADS": count}
    command = [sys.executable, __file__, "--measure"]
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return [Row(**row) for row in json.loads(output)]


def _product(dtype: str, m: int, n: int, k: int) -> tirx.PrimFunc:
    @T.prim_func(s_tir=True)
    def matmul(A: T.Buffer((m, k), dtype), B: T.Buffer((k, n), dtype), C: T.Buffer((m, n), dtype)):
        for row, column, depth in T.grid(m, n, k):
            with T.sblock("product"):
                i, j, r = T.axis.remap("SSR", [row, column, depth])
                with T.init():
                    C[i, j] = T.Cast(dtype, 0)
                C[i, j] = C[i, j] + A[i, r] * B[r, j]

    return matmul


def _least_seconds(call: Callable[[], object]) -> float:
    # The other library's threads keep spinning for a while after their work.
    time.sleep(0.2)
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS_EACH:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _measure(dtype: str, shape: tuple[int, int, int]) -> Row:
    func = _product(dtype, *shape)
    sch = s_tir.Schedule(func)
    block_for_cpu(sch, sch.get_sblock("product"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matmul.so")
        host.export_library(apply_cpu_blocking(sch.mod["main"]), path)
        library = tvm.runtime.load_module(str(path))
    matmul = library["matmul"]
    a, b, c = host.sample_inputs(func)[0].values()
    expected = np.empty_like(c)
    seconds = _least_seconds(lambda: matmul(a, b, c))
    numpy_seconds = _least_seconds(lambda: np.matmul(a, b, out=expected))
    host.check_equal({"C": expected}, {"C": c}, "the library")
    threads = int(os.environ["TVM_NUM_THREADS"])
    return Row(dtype, "x".join(map(str, shape)), threads, seconds, numpy_seconds)


def main() -> None:
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps([asdict(_measure(dtype, shape)) for dtype in GOALS for shape in SHAPES]))
        return
    print(
        f"{'type':8}{'M x N x K':>13}{'threads':>9}{'ms':>8}{'numpy ms':>10}{'speed':>8}{'goal':>7}"
    )
    for row in [*compare_with_numpy(threads=1), *compare_with_numpy()]:
        print(
            f"{row.dtype:8}{row.shape:>13}{row.threads:>9}{row.seconds * 1e3:>8.2f}"
            f"{row.numpy_seconds * 1e3:>10.2f}{row.speedup:>7.2f}x{GOALS[row.dtype]:>6g}x"
        )


if __name__ == "__main__":
    main()
