import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from support.tuning import matmul
from typer.testing import CliRunner

from tvm_cgra.cli import app
from tvm_cgra.tuning.journal import FILE_NAME, read_trials


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mm.mlir").write_text(matmul())
    return tmp_path / "mm.mlir"


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_process_resumes_in_another(stop, file, finished_run, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "notes.txt").write_text("keep")
    arguments = ["tune", str(file), "--database", str(folder), "--seed", "5", "--trials"]
    command = [sys.executable, "-m", "tvm_cgra", *arguments, "1000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("trial 2/1000"))
        process.send_signal(stop)
        last_words = process.stderr.read()
    if stop == signal.SIGINT:
        assert (process.returncode, "Traceback" in last_words) == (130, False)
        assert "this command resumes" in last_words
    assert len(read_trials(folder)) >= 2

    done = invoke(*arguments, 6)
    assert read_trials(folder)[:6] == read_trials(finished_run[0])
    assert f"untuned {finished_run[1].untuned_cycles:,}" in done.stdout
    assert {path.name for path in folder.iterdir()} == {"notes.txt", FILE_NAME}


def test_tune_prints_json(file, database, finished_run):
    printed = json.loads(
        invoke("tune", file, "--database", database, "--trials=6", "--json").stdout
    )
    assert (printed["verified"], printed["cycles"]["total"]) == (True, finished_run[1].cycles)
    assert (printed["tuning"]["trials"], printed["tuning"]["new_trials"]) == (6, 0)
    assert printed["tuning"]["choices"]["product0"]["rows"] >= 1


def test_build_run_and_show_use_the_database(file, database, finished_run, tmp_path):
    out = tmp_path / "out"
    built = json.loads(invoke("build", file, "--database", database, "-o", out, "--json").stdout)
    assert (built["schedule"], built["cycles"]["total"]) == ("tuned", finished_run[1].cycles)
    shown = invoke("show", file, "--database", database, "--stage", "c").stdout
    assert shown.strip() == (out / "mm.c").read_text().strip()

    a, b, c = np.random.default_rng(0).integers(-99, 99, (3, 12, 12), np.int32)
    inputs, outputs = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(inputs, arg0=a, arg1=b, arg2=c)
    ran = invoke("run", file, "--database", database, "--inputs", inputs, "--outputs", outputs)
    assert "schedule tuned" in ran.stdout
    np.testing.assert_array_equal(np.load(outputs)["arg2"], c + a @ b)


def test_a_build_without_a_record_says_so(file, tmp_path):
    done = invoke("build", file, "--database", tmp_path, "-o", tmp_path / "out", "--json")
    assert (done.exit_code, json.loads(done.stdout)["schedule"]) == (0, "auto")
    assert "no record of this function on this device; building mm untuned" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["build", "--database", "absent"], 1, "there is no folder absent"),
        (["build", "--database", ".", "--schedule", "rows3"], 2, "cannot go with rows3"),
        (["tune", "--database", ".", "--trials", "0"], 2, "--trials"),
        (["tune"], 2, "--database"),
    ],
)
def test_mistakes_are_named(arguments, status, message, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    done = invoke(*arguments, file)
    assert (done.exit_code, message in done.stderr) == (status, True)
