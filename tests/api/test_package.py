"""What importing the package loads, and what a type checker sees of it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tvm_cgra


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_every_public_name_resolves():
    assert all(getattr(tvm_cgra, name) for name in dir(tvm_cgra))
    assert not hasattr(tvm_cgra, "compiel")


@pytest.mark.parametrize("first", ["tvm", "tvm_cgra.target.registration"])
def test_importing_tvm_registers_the_target_without_the_compiler(first):
    script = f"""
import sys, {first}, tvm
assert "cgra" in tvm.target.Target("cgra").keys
assert not {{"tvm_cgra.compiler", "tvm_cgra.ir", "iree", "islpy"}} & sys.modules.keys()
"""
    done = python("-c", script)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_package_loads_tvm_on_demand_and_needs_no_autoload():
    script = """
import sys, tvm_cgra
assert "tvm" not in sys.modules
assert callable(tvm_cgra.schedules.block_rows)
assert "cgra" in tvm_cgra.tvm_target().keys
sys.modules["tvm"].tirx.get_tir_pipeline("cgra")
"""
    done = python("-c", script, env={**os.environ, "TVM_DEVICE_BACKEND_AUTOLOAD": "0"})
    assert (done.returncode, done.stderr) == (0, "")


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    root = Path(__file__).parents[2]
    done = python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=root)
    assert done.returncode == 0, done.stderr
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {root / name for name in archive.namelist() if name.startswith("tvm_cgra/")}
    present = {path for path in (root / "tvm_cgra").rglob("*.*") if path.suffix != ".pyc"}
    assert shipped == present
    assert {"strela.toml", "cgra.toml", "py.typed"} <= {path.name for path in shipped}


def test_mypy_sees_the_types_from_a_users_script(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n[mypy-tvm.*,tvm_ffi.*,iree.*,islpy.*,numpy.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    (tmp_path / "user.py").write_text(
        "import tvm_cgra\n"
        "kernel = tvm_cgra.compile(tvm_cgra.import_file('gemm.mlir'))\n"
        "macs: str = kernel.report.macs\n"
        "tvm_cgra.compiel\n"
        "tvm_cgra.schedules.Plan('2', 2)\n"
    )
    lines = python("-m", "mypy", "user.py", cwd=tmp_path).stdout.splitlines()
    errors = [(line.split(":")[1], line.split()[-1]) for line in lines if ": error:" in line]
    assert errors == [("3", "[assignment]"), ("4", "[attr-defined]"), ("5", "[arg-type]")]
