import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.products import Case
from typer.testing import CliRunner

from tvm_cgra.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples"
CASE = Case("s32", "s32", 9, 10, 11, alpha=3, beta=5)
RUN_TIME = Case("s32", "s32", 9, 10, 11, dynamic=True, beta=5)
FLOAT = """
func.func @f(%A: memref<4x4xf32>, %B: memref<4x4xf32>, %C: memref<4x4xf32>) {
  linalg.matmul ins(%A, %B : memref<4x4xf32>, memref<4x4xf32>) outs(%C : memref<4x4xf32>)
  return
}"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.mlir").write_text(CASE.mlir())


def invoke(*arguments, status=0, **options):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def build_json(*arguments, **options):
    return json.loads(invoke("build", *arguments, "--json", **options).stdout)


def test_build_writes_an_application_and_says_what_it_did():
    text = invoke("build", "k.mlir").stdout
    for phrase in ("9 x 10 x 11 on cgra", "interleaved RAM", "stalled", "MAC a cycle", "verified"):
        assert phrase in text
    assert len(text.splitlines()) <= 24
    names = {path.name for path in Path("build/product").iterdir()}
    assert names >= {"product.c", "product.h", "main.c", "bitstream0.hex", "bitstream0.svg"}
    assert names >= {"imported.py", "scheduled.py", "report.txt", "report.json"}


@pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])
def test_json_has_what_scripts_rely_on(schedule):
    report = build_json("k.mlir", "--schedule", schedule, "--require-offload")
    (product,) = report["products"]
    assert report["verified"] is True
    assert [product[key] for key in ("m", "n", "k", "placement")] == [9, 10, 11, "cgra"]
    assert product["reason"]
    parts = ("configuring", "streaming", "stalled", "host")
    assert report["cycles"]["total"] == sum(report["cycles"][part] for part in parts) > 0


def test_run_gives_every_memref_back():
    inputs = CASE.inputs()
    np.savez("in.npz", **inputs)
    invoke("run", "k.mlir", "--inputs", "in.npz", "--outputs", "out.npz")
    with np.load("out.npz") as outputs:
        assert set(outputs) == {"arg0", "arg1", "arg2"}
        np.testing.assert_array_equal(outputs["arg2"], CASE.expected(inputs))
        np.testing.assert_array_equal(outputs["arg0"], inputs["arg0"])


def test_run_reports_the_cycles_of_the_callers_sizes():
    Path("k.mlir").write_text(RUN_TIME.mlir())
    np.savez("in.npz", **RUN_TIME.inputs())
    arguments = ["run", "k.mlir", "--inputs", "in.npz", "--outputs", "out.npz", "--json"]
    report = json.loads(invoke(*arguments).stdout)
    assert report["macs"] == 9 * 10 * 11
    assert report["products"][0]["k"] is None
    assert json.loads(invoke(*arguments, "--bind", "l=11").stdout)["products"][0]["k"] == 11


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda inputs: inputs.pop("arg1"), "arg1"),
        (lambda inputs: inputs.update(arr_1=inputs.pop("arg1")), "arg2, not 'arr_1'"),
        (lambda inputs: inputs.update(arg0=inputs["arg0"].T), "arg0"),
        (lambda inputs: inputs.update(arg2=inputs["arg2"].astype(float)), "arg2"),
    ],
)
def test_run_names_the_wrong_array(change, message):
    inputs = CASE.inputs()
    change(inputs)
    np.savez("in.npz", **inputs)
    result = invoke("run", "k.mlir", "--inputs", "in.npz", "--outputs", "out.npz", status=1)
    assert message in result.stderr
    assert not Path("out.npz").exists()


def test_a_float_product_stays_on_the_host_or_fails_where_it_must_not():
    Path("k.mlir").write_text(FLOAT)
    (product,) = build_json("k.mlir")["products"]
    assert product["placement"] == "host"
    assert "float32" in product["reason"]
    result = invoke("build", "k.mlir", "--require-offload", "--json", status=1)
    assert "k.mlir:3:3: offloading is required" in result.stderr
    assert "linalg.matmul" in result.stderr
    assert json.loads(result.stdout)["verified"] is False


def test_a_failed_build_leaves_the_earlier_output():
    invoke("build", "k.mlir", "-o", "out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    Path("k.mlir").write_text(CASE.mlir()[:200])
    assert "^" in invoke("build", "k.mlir", "-o", "out", status=1).stderr
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_function_that_would_run_for_years_is_refused():
    Path("k.mlir").write_text("""func.func @f(%A: memref<1xi32>, %x: i32) {
      affine.for %i = 0 to 2000000000 { affine.for %j = 0 to 2000000000 step 2 {
        affine.store %x, %A[0] : memref<1xi32>
      } }
      return
    }""")
    assert "k.mlir:3:9: f makes 2.0e+18 stores" in invoke("build", "k.mlir", status=1).stderr


def test_more_data_than_can_be_verified_is_refused():
    Path("k.mlir").write_text(Case("s32", "s32", 20_000, 20_000, 2).mlir())
    assert "reaches 1,600,320,000 bytes" in invoke("build", "k.mlir", status=1).stderr


def test_files_as_people_save_them_give_the_same_program():
    invoke("build", "k.mlir", "-o", "clean")
    saved = f"// Größe\n{CASE.mlir()}".replace("\n", "\r\n").encode("utf-8-sig")
    Path("mon noyau é.mlir").write_bytes(saved)
    invoke("build", "mon noyau é.mlir", "-o", "a folder")
    invoke("build", "-", "-o", "piped", input=saved)
    programs = {Path(folder, "product.c").read_text() for folder in ("clean", "a folder", "piped")}
    assert len(programs) == 1


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["build"], 2, "FILE"),
        (["build", "k.mlir", "--schedule", "best"], 2, "best"),
        (["build", "k.mlir", "--bind", "alpha"], 2, "NAME=VALUE"),
        (["show", "k.mlir", "--stage", "last"], 2, "scheduled"),
        (["build", "absent.mlir"], 1, "absent.mlir"),
        (["build", "k.mlir", "--entry", "other"], 1, "product"),
        (["build", "k.mlir", "--target", "gpu"], 1, "dpas-simd16"),
        (["build", "k.mlir", "-o", "k.mlir"], 1, "k.mlir"),
        (["intrinsics", "--target", "gpu"], 1, "dpas-simd16"),
    ],
)
def test_mistakes_are_named(arguments, status, message):
    assert message in invoke(*arguments, status=status).stderr


def test_show_prints_each_stage():
    assert "cgra_write" in invoke("show", "k.mlir", "--stage", "driver").stdout
    assert "void product(" in invoke("show", "k.mlir", "--stage", "c").stdout
    lines = invoke("show", "k.mlir").stdout.splitlines()
    stages = [line.strip("#- ") for line in lines if line.startswith("# ----")]
    explained = invoke("show", "--help").stdout.replace("-\n  ", "-")
    assert len(stages) > 10
    assert [stage for stage in stages if stage not in explained] == []


def test_other_targets():
    Path("k.mlir").write_text(Case("s8", "u8", 9, 20, 40).mlir())
    (product,) = build_json("k.mlir", "--target", "dpas-simd16")["products"]
    assert "emits no GPU code" in product["reason"]
    assert "__builtin_IB_sub_group16_idpas_s8_u8_8_8" in product["intrinsics"]
    assert build_json("k.mlir", "--target", "llvm")["verified"]
    assert Path("build/product/product.so").exists()


def test_the_example_devices_are_faster_with_more_ports():
    Path("k.mlir").write_text(Case("s32", "s32", 36, 40, 48).mlir())
    small, *large = sorted((EXAMPLES / "devices").glob("*.toml"))
    reports = [build_json("k.mlir", "--target", target) for target in (small, "cgra", *large)]
    assert [report["target"] for report in reports] == ["2x2", "cgra", "4x6", "8x8"]
    cycles = [report["cycles"]["total"] for report in reports]
    assert cycles == sorted(set(cycles), reverse=True)


def test_simulate_runs_and_draws_a_bitstream():
    text = invoke("simulate", EXAMPLES / "simulate" / "dot.toml").stdout
    assert "wrote 2 words: 10 85" in text
    assert Path("build/dot.svg").read_text().startswith("<svg")


def test_help_does_not_load_tvm():
    code = "import sys, tvm_cgra.cli; print('tvm' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
