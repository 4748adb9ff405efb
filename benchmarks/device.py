"""Whole-kernel cycles on the simulator, with default options."""

import math
import random
import statistics

import numpy as np

import tvm_cgra
from benchmarks.sources import EXAMPLES, Gemm, Table

BASELINES = {
    "gemm": (318_752, 93_000),
    "mm16": (12_513, 3_500),
    "mm64": (294_490, 76_000),
    "2mm": (350_889, 90_000),
    "3mm": (580_813, 160_000),
    "gesummv": (11_566, 7_700),
    "gemver": (38_088, 25_000),
}
"""The hand-written kernels' cycles on the RTL, and ours to aim at."""

_SWEEP_SHAPES = 60
_SWEEP_SHOWN = 10
_SWEEP_LEAST_MACS = 130_000


def kernels() -> Table:
    """simulated cycles beside the hand-written kernels' on the RTL"""
    yield "kernel", "hand-written", "goal", "cycles", "speed-up", "MAC/cycle", ""
    for name, (by_hand, goal) in BASELINES.items():
        report = _example(name)
        cycles = _cycles(report)
        figures = (f"{count:,}" for count in (by_hand, goal, cycles))
        yield name, *figures, f"{by_hand / cycles:.2f}x", _rate(report), "missed" * (cycles > goal)


def schedules() -> Table:
    """gemm under each schedule"""
    yield "schedule", "cycles", "speed-up", "launches"
    for schedule in ("rows3", "tile4x4", "auto"):
        report = _example("gemm", schedule)
        cycles, launches = _cycles(report), report.to_json()["cycles"]["launches"]
        yield schedule, f"{cycles:,}", f"{BASELINES['gemm'][0] / cycles:.2f}x", f"{launches:,}"


def narrow() -> Table:
    """cycles of C = A * B by operand type; the goal for i8 at 64x64x128 is 105,000"""
    widths = (32, 16, 8, 4)
    yield "M x N x K", *(f"i{bits}" for bits in widths)
    for sizes in ((64, 64, 128), (37, 41, 101), (24, 25, 26), (100, 1, 100)):
        reports = (_compile(Gemm(*sizes, scaled=False, bits=bits)).report for bits in widths)
        yield "x".join(map(str, sizes)), *(f"{_cycles(report):,}" for report in reports)


def width() -> Table:
    """the slowest of seeded random products that fit the RAM; the goal is 3 MAC a cycle"""
    generator, rates = random.Random(0), {}
    while len(rates) < _SWEEP_SHAPES:
        m, n, k = (round(24 * (500 / 24) ** generator.random()) for _ in range(3))
        transposed = "".join(name for name in "ab" if generator.random() < 0.25)
        gemm = Gemm(m, n, k, generator.random() < 0.7, transposed, generator.choice([1, 1, 1, 2]))
        words = sum(math.prod(gemm.shape(name)) for name in "abc")
        if m * n * k >= _SWEEP_LEAST_MACS and 4 * words < tvm_cgra.load_device().memory.total_bytes:
            report = _compile(gemm).report
            if report.memory and report.memory.fits:
                rates[gemm] = report.macs / _cycles(report), 4 * words
    yield "M x N x K", "operand bytes", "MAC/cycle"
    for gemm, (rate, size) in sorted(rates.items(), key=lambda item: item[1])[:_SWEEP_SHOWN]:
        yield gemm, f"{size:,}", f"{rate:.2f}"
    yield "median", "", f"{statistics.median(rate for rate, _ in rates.values()):.2f}"
    yield "at the goal", "", f"{sum(rate >= 3 for rate, _ in rates.values())} of {len(rates)}"


def run_time_sizes() -> Table:
    """one kernel for all sizes beside a kernel for each; the goal is at most 1.10x"""
    kernel = tvm_cgra.compile(tvm_cgra.import_text(Gemm(1, 1, 1).mlir(run_time_sizes=True)))
    yield "M x N x K", "static", "run-time", "ratio"
    for sizes in ((60, 70, 80), (53, 59, 61), (24, 24, 400), (200, 24, 40), (74, 74, 24)):
        gemm = Gemm(*sizes)
        values = [3, 5, *(np.ones(gemm.shape(name), np.int32) for name in "abc")]
        inputs = {f"arg{number}": value for number, value in enumerate(values)}
        static = _cycles(_compile(gemm).report)
        dynamic = _cycles(kernel.report_for(inputs, kernel.run(inputs)))
        yield gemm, f"{static:,}", f"{dynamic:,}", f"{dynamic / static:.2f}x"


def _example(name: str, schedule: str = "auto") -> tvm_cgra.Report:
    func = tvm_cgra.import_file(EXAMPLES / f"{name}.mlir")
    return tvm_cgra.compile(func, schedule=schedule).report


def _compile(gemm: Gemm) -> tvm_cgra.Kernel:
    return tvm_cgra.compile(tvm_cgra.import_text(gemm.mlir()))


def _cycles(report: tvm_cgra.Report) -> int:
    return report.to_json()["cycles"]["total"]


def _rate(report: tvm_cgra.Report) -> str:
    return f"{report.macs / _cycles(report):.2f}"
