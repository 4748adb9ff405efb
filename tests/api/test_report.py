"""What the report says about packing and about fitting the device."""

from dataclasses import replace

import pytest
from support.fabric import STRELA
from support.native import compile_for_rv32, run_tool
from support.products import Case

import tvm_cgra
from tvm_cgra.schedules import Plan

PACKED = Plan(2, 2, "cyclic", pack_a=True, pack_b=True)


@pytest.mark.parametrize(
    "element, plan, packing",
    [
        ("s32", PACKED, "A and B packed"),
        ("s32", replace(PACKED, pack_a=False, packer="dma"), "B packed by the DMA"),
        (
            "s8",
            replace(PACKED, per_word=2, packer="host"),
            "A and B packed 2 to a word by the host",
        ),
    ],
)
def test_the_reason_says_how_operands_are_packed(element, plan, packing):
    (product,) = Case(element, element, 8, 8, 12).compile(plan).report.products
    assert product.reason == f"2x2 on cyclic diagonals, {packing}"


def test_a_run_time_depth_packs_a_only_where_it_must():
    (product,) = Case("s32", "s32", 8, 8, 12, dynamic=True).compile(PACKED).report.products
    assert product.reason.endswith(", B packed, A too where it cannot stream in place")


def test_the_estimate_of_code_is_near_the_compilers(tmp_path):
    kernel = Case("s32", "s32", 30, 31, 32, alpha=3, beta=5).compile()
    kernel.export(tmp_path)
    _, compiled = compile_for_rv32(tmp_path)
    text = run_tool("riscv64-unknown-elf-size", compiled).splitlines()[1].split()[0]
    assert kernel.report.memory.code == pytest.approx(int(text), rel=0.25)


def test_a_kernel_with_too_much_code_does_not_fit():
    device = replace(STRELA, memory=replace(STRELA.memory, code_bytes=256))
    report = Case("s32", "s32", 8, 8, 12).compile(target=device).report
    assert report.memory.needed < report.memory.available
    assert not report.memory.fits
    assert "bytes of code, and the device has 256\n" in str(report)
    assert "DOES NOT FIT" in str(report)


def test_a_product_on_the_host_is_rated_in_cycles():
    report = tvm_cgra.compile(tvm_cgra.import_text(Case("s32", "s32", 2, 2, 2).mlir())).report
    assert f"{report.cycles.total / 8:.1f} cycles a MAC, all on the host" in str(report)


def test_run_time_sizes_are_reported_at_a_size_that_fits():
    kernel = tvm_cgra.compile(
        tvm_cgra.import_text("""
        !batch = memref<?x?x?xi32>
        func.func @f(%A: !batch, %B: !batch, %C: !batch) {
          linalg.batch_matmul ins(%A, %B : !batch, !batch) outs(%C : !batch)
          return
        }""")
    )
    memory = kernel.report.memory
    assert memory.fits
    assert memory.needed > memory.available / 3
