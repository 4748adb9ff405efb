"""Every example in the README and the docs runs.

A page's blocks run in order, in an empty folder beside a copy of `examples/`. Its `python` blocks
share a namespace. Each command of an `sh` block must succeed. In a `console` block, each `$ `
command must print what follows it, where `...` matches anything; it may fail only if that holds
an error message.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tvm_cgra.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LISTINGS = {"", "c", "json", "mlir", "text", "toml"}
"""The languages of blocks that are shown and not run."""
COMMAND = re.compile(r"[^\n]*<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n.*?^\1$|(?:\\\n|[^\n])+", re.M | re.S)
NOT_RUN = re.compile(
    r"(\S*/)?(git|pip|uv sync|python3? -m (venv|pip)|source|\.|pytest|ruff|mypy|make)(\s|$)"
    r"|\.ci/|scripts/test|python -m benchmarks\s*(#|$)"
)
"""Commands that install, run these tests, take minutes, or need the SoC's sources."""
SHELL_SYNTAX = re.compile(r"[|<>;$*`]")


def blocks_of(text):
    for found in FENCE.finditer(text):
        yield found[2], text.count("\n", 0, found.start(3)) + 1, textwrap.dedent(found[3])


def run_python(code, line, page):
    # TVMScript reads a function's source from its file. The padding keeps the page's line numbers.
    path = Path(f"{page.__name__}_line_{line}.py").resolve()
    path.write_text("\n" * (line - 1) + code)
    page.__file__ = str(path)
    exec(compile(path.read_text(), path, "exec"), vars(page))


def run_command(command):
    """The exit status and all that was printed."""
    command = re.sub(
        r"^(uv run (--\S+ \w+ )*|\S*venv/bin/|scripts/(?=tvm-cgra))", "", command.strip()
    )
    if NOT_RUN.match(command):
        return 0, ""
    if command.startswith("tvm-cgra ") and not SHELL_SYNTAX.search(command):
        arguments = shlex.split(command.replace("\\\n", ""), comments=True)[1:]
        result = CliRunner().invoke(app, arguments, prog_name="tvm-cgra", catch_exceptions=False)
        return result.exit_code, result.output
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    return done.returncode, done.stdout


def run_shell(code, place):
    for found in COMMAND.finditer(code):
        for command in [found[0]] if found[1] else found[0].split(" && "):
            status, printed = run_command(command)
            assert status == 0, f"{place}: `{command}` exits with {status}:\n{printed}"


def run_console(code, place):
    before, *sessions = re.split(r"^\$ ", code, flags=re.MULTILINE)
    assert not before.strip(), f"{place}: a console block starts with `$ `"
    for session in sessions:
        command = COMMAND.match(session)[0]
        expected = session[len(command) :]
        status, printed = run_command(command)
        assert matches(expected, printed), f"{place}: `{command}` prints:\n{printed}"
        assert status == 0 or "error" in expected, f"{place}: `{command}` exits with {status}"


def matches(expected, printed):
    """Runs of white space are alike, so the terminal's width does not matter."""
    parts = [re.escape(" ".join(part.split())) for part in expected.split("...")]
    return re.fullmatch(".*?".join(parts), " ".join(printed.split())) is not None


def run_page(name, text, monkeypatch):
    page = types.ModuleType(re.sub(r"\W", "_", name))
    monkeypatch.setitem(sys.modules, page.__name__, page)
    blocks = list(blocks_of(text))
    fences = len(re.findall(r"^ *```", text, re.MULTILINE))
    assert fences == 2 * len(blocks), (
        f"{name}: a fence is not closed, or names more than a language"
    )
    for language, line, code in blocks:
        place = f"{name}:{line}"
        if language == "python":
            run_python(code, line, page)
        elif language == "sh":
            run_shell(code, place)
        elif language == "console":
            run_console(code, place)
        else:
            assert language in LISTINGS, f"{place}: a block of {language} would not be run"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of(page, monkeypatch):
    run_page(page.name, page.read_text(encoding="utf-8"), monkeypatch)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("python\nassert 1 == 2, 'wrong sum'", "wrong sum"),
        ("sh\ntvm-cgra intrinsics \\\n  --target nothing", "exits with"),
        ("sh\ncat > one <<'END'\n1\nEND\ncat one && cat two", "`cat two` exits with 1"),
        ("console\n$ echo one two three\none ... four", "prints"),
        ("console\n$ false\n...", "exits with 1"),
        ("bash\ntrue", "would not be run"),
    ],
)
def test_a_broken_example_fails(block, message, monkeypatch):
    with pytest.raises(AssertionError, match=message):
        run_page("page.md", f"```{block}\n```\n", monkeypatch)
