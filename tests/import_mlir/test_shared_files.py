"""The files that other tools emitted."""

import csv

import pytest
from support.upstream import assert_matches_upstream, needs_upstream

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import import_file

# Those whose buffers are small enough to print.
EXECUTED = [
    "buddy_matmul_i8_boundary",
    "buddy_matmul_broadcast",
    "compigra_conv2d",
    "compigra_gemm_scf",
    "dynamatic_2mm_flat_scf",
    "dynamatic_matrix_power",
    "peqc_gemm_polymer_calls",
    "peqc_gemm_tiled_unrolled",
    "peqc_matmul_tile_parallel",
    "scalehls_symm",
    "scalehls_syrk_if",
    "snax_quantized_matmul",
    "soda_tf_linalg_buffers",
    "soda_trmm",
    "torchmlir_gemm",
]


def manifest(shared):
    with (shared / "mlir" / "manifest.tsv").open() as file:
        return {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}


def test_each_file_has_its_expected_outcome(shared):
    for name, row in manifest(shared).items():
        try:
            import_file(shared / "mlir" / name, entry=row["entry"])
        except CgraError as error:
            assert row["expected"] != "builds" and error.location, str(error)
        else:
            assert row["expected"] != "refused", name


@needs_upstream
@pytest.mark.parametrize("name", EXECUTED)
def test_files_compute_what_upstream_does(shared, name):
    text, row = (shared / "mlir" / f"{name}.mlir").read_text(), manifest(shared)[f"{name}.mlir"]
    assert_matches_upstream(text, row["entry"], tolerance=1e-5)
