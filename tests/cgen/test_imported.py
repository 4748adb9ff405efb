"""The C of what real tools emit, on the host alone."""

import csv

from support.native import compile_for_rv32, run_natively

from tvm_cgra import host
from tvm_cgra.fabric import load_device
from tvm_cgra.import_mlir import import_file
from tvm_cgra.output import write_folder
from tvm_cgra.target import cgen

DEVICE = load_device()
MOST_BYTES_TO_RUN = 2 << 20


def test_every_file_that_builds(shared, tmp_path):
    with (shared / "mlir" / "manifest.tsv").open() as manifest:
        rows = [r for r in csv.DictReader(manifest, delimiter="\t") if r["expected"] == "builds"]
    assert rows
    for row in rows:
        func = import_file(shared / "mlir" / row["file"], entry=row["entry"])
        program = cgen.prepare(func, DEVICE)
        write_folder(tmp_path / row["file"], cgen.emit(program))
        compile_for_rv32(tmp_path / row["file"])
        if program.memory_map().ram_needed <= MOST_BYTES_TO_RUN:
            inputs = host.sample_inputs(func)[0]
            actual = run_natively(func, DEVICE, inputs)
            host.check_equal(host.run(func, inputs), actual, f"the C of {row['file']}")
