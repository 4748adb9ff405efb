"""What `auto` chooses. Cycles are simulated, so they are the same on every machine."""

from pathlib import Path

import pytest
from support.products import Case

import tvm_cgra

BENCHMARKS = Path(__file__).parents[2] / "examples" / "benchmarks"


@pytest.mark.parametrize("name", ["gemm", "mm16", "mm64", "2mm", "3mm", "gesummv", "gemver"])
def test_the_benchmarks_run_on_the_fabric_and_fit(name):
    report = tvm_cgra.compile(tvm_cgra.import_file(BENCHMARKS / f"{name}.mlir")).report
    assert {product.placement for product in report.products} == {"cgra"}
    assert report.memory.fits


def test_auto_is_the_fastest_schedule():
    case = Case("s32", "s32", 29, 31, 37, beta=3)
    auto, *others = (case.check(case.compile(schedule=s)) for s in ("auto", "rows3", "tile4x4"))
    assert auto < min(others)


def test_a_tiny_product_stays_on_the_host_unless_required():
    case = Case("s32", "s32", 2, 2, 2)
    on_host, forced = tvm_cgra.compile(tvm_cgra.import_text(case.mlir())), case.compile()
    assert on_host.report.products[0].placement == "host"
    assert "too small to gain" in on_host.report.products[0].reason
    assert forced.report.products[0].placement == "cgra"
    assert case.check(on_host) < case.check(forced)


@pytest.mark.parametrize("m, n, k", [(126, 122, 126), (100, 150, 124), (104, 160, 120)])
def test_the_workspace_shrinks_to_what_the_operands_leave(m, n, k):
    memory = Case("s32", "s32", m, n, k, beta=3).compile().report.memory
    assert memory.needed > 0.9 * memory.available
    assert memory.fits


def test_a_kernel_past_the_ram_builds_and_says_so():
    report = Case("s32", "s32", 300, 200, 8).compile().report
    assert not report.memory.fits
    assert f"needs {report.memory.needed:,} bytes of RAM, and the device has" in str(report)


def test_an_operand_that_fills_the_interleaved_ram_leaves_a_plan():
    report = tvm_cgra.compile(tvm_cgra.import_text(Case("s32", "s32", 85, 32, 379).mlir())).report
    assert report.products[0].placement == "cgra"
    assert report.memory.fits
