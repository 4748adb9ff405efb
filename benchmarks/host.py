"""`--target llvm` beside numpy, with equal threads."""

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
from tvm import te, tirx

import tvm_cgra
from benchmarks.sources import Table
from tvm_cgra import host

SHAPES = [(512, 512, 512), (509, 509, 509), (511, 513, 507)]
GOALS = {"int32": "50x", "float32": "0.8x"}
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
    command = [sys.executable, "-m", __name__]
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return [Row(**row) for row in json.loads(output)]


def _product(dtype: str, m: int, n: int, k: int) -> tirx.PrimFunc:
    a, b = te.placeholder((m, k), dtype), te.placeholder((k, n), dtype)
    depth = te.reduce_axis((0, k))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, depth] * b[depth, j], axis=depth))
    return te.create_prim_func([a, b, c])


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
    kernel = tvm_cgra.compile(func, target="llvm")
    with tempfile.TemporaryDirectory() as folder:
        kernel.export(folder)
        matmul = tvm.runtime.load_module(str(Path(folder, f"{kernel.name}.so")))["main"]
    a, b, c = host.sample_inputs(func)[0].values()
    expected = np.empty_like(c)
    seconds = _least_seconds(lambda: matmul(a, b, c))
    numpy_seconds = _least_seconds(lambda: np.matmul(a, b, out=expected))
    host.check_equal({"C": expected}, {"C": c}, "the library")
    threads = int(os.environ["TVM_NUM_THREADS"])
    return Row(dtype, "x".join(map(str, shape)), threads, seconds, numpy_seconds)


def table() -> Table:
    """`--target llvm` beside numpy, with equal threads"""
    yield "type", "M x N x K", "threads", "ms", "numpy ms", "speed", "goal"
    for row in [*compare_with_numpy(threads=1), *compare_with_numpy()]:
        times = (f"{seconds * 1e3:.2f}" for seconds in (row.seconds, row.numpy_seconds))
        yield row.dtype, row.shape, row.threads, *times, f"{row.speedup:.2f}x", GOALS[row.dtype]


if __name__ == "__main__":
    print(json.dumps([asdict(_measure(dtype, shape)) for dtype in GOALS for shape in SHAPES]))
