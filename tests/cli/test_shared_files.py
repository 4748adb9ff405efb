"""What other tools emit builds, or is refused at a place."""

import csv
import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tvm_cgra.cli import app

MANIFEST = Path(__file__).parents[3] / "shared" / "mlir" / "manifest.tsv"
ROWS = (
    csv.DictReader(MANIFEST.read_text().splitlines(), delimiter="\t") if MANIFEST.exists() else []
)


@pytest.mark.parametrize("row", list(ROWS), ids=lambda row: row["file"])
def test_the_outcome_is_the_expected_one(row, shared, tmp_path):
    path = shared / "mlir" / row["file"]
    arguments = ["build", str(path), "--entry", row["entry"], "-o", str(tmp_path), "--json"]
    if row["expected"] == "builds" and row["element_type"].endswith("i32"):
        arguments.append("--require-offload")
    report = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    if report["verified"]:
        assert row["expected"] != "refused"
    else:
        assert row["expected"] != "builds", report["error"]
        assert re.match(rf"{re.escape(str(path))}:\d+:\d+: ", report["error"]), report["error"]
