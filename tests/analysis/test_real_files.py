import csv
from pathlib import Path

import pytest
from tvm import s_tir

from tvm_cgra.analysis import isolate_products
from tvm_cgra.import_mlir import import_file

BENCHMARKS = {
    "gemm": [(60, 70, 80)],
    "2mm": [(40, 50, 70), (40, 80, 50)],
    "gesummv": [(90, 1, 90)] * 2,
    "gemver": [(120, 1, 120)] * 2,
    "mm_i8": [(64, 64, 128)],
}
NOT_DENSE = ("symm", "trmm", "conv2d", "syr2k", "soda_syrk", "syrk_if")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmark(isolate, name):
    isolation = isolate(import_file(Path(__file__).parents[2] / f"examples/benchmarks/{name}.mlir"))
    assert [(p.m, p.n, p.k) for p in isolation.products] == BENCHMARKS[name]
    assert not isolation.misses


def test_other_tools_files_give_products_or_reasons(shared):
    with (shared / "mlir/manifest.tsv").open() as manifest:
        rows = [x for x in csv.DictReader(manifest, delimiter="\t") if x["expected"] == "builds"]
    assert rows
    for row in rows:
        isolation = isolate_products(import_file(shared / "mlir" / row["file"], entry=row["entry"]))
        s_tir.Schedule(isolation.func)
        if Path(row["file"]).stem.endswith(NOT_DENSE):
            assert isolation.misses and not isolation.products, row["file"]
        else:
            assert isolation.products, row["file"]
