import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support.fabric import STRELA, array, dot_tile

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import map_graph
from tvm_cgra.fabric.manual_run import run_manual
from tvm_cgra.fabric.picture import draw

EXAMPLE = Path(__file__).parents[2] / "examples" / "simulate"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "my run")


def run_edited(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new, 1))
    return run_manual(folder / "dot.toml")


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall("{*}text")]


def test_the_example_writes_its_running_sums():
    run = run_manual(EXAMPLE / "dot.toml")
    assert (run.written, run.fault, run.warnings) == ({0: [10, 85]}, None, [])
    assert "output port 0 wrote 2 words: 10 85" in run.summary()
    assert json.loads(json.dumps(run.as_dict()))["cycles"]["configuring"] == 26
    assert {"N \N{MULTIPLICATION SIGN} E", "N + self", "every 4", "out 0"} <= set(texts(run.svg))


def test_a_pasted_c_array_reads_the_same(folder):
    rows = [line.split("#")[0].split() for line in (folder / "dot.hex").read_text().splitlines()]
    body = "".join(
        f"  0x{word}U, /* {{ */\r\n" if int(word, 16) else "0," for row in rows for word in row
    )
    (folder / "dot.hex").write_text(f"#include <stdint.h>\nuint32_t k[80] = {{ // 1\n{body}}};")
    assert run_manual(folder / "dot.toml").written == {0: [10, 85]}


def test_a_hang_is_explained_with_what_was_written(folder):
    run = run_edited(folder, "dot.toml", "count = 8", "count = 6")
    assert run.written == {0: [10]}
    assert "starved after 1 of 2 words: input port 0 has delivered all its 6 words" in run.fault
    assert "PE(3,0), PE(2,0), PE(1,0), PE(0,0)" in run.fault


def test_a_fork_that_disagrees_with_a_source_is_warned_of_and_drawn(folder):
    run = run_edited(folder, "dot.hex", "00000002 00000000", "40000002 00000000")
    assert "PE(2,0) forks its north input to the south output" in run.warnings[0]
    assert "stroke-dasharray" in run.svg


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("dot.toml", "port = 1", "port = 0", r"input\[1\].port must be a port that no other"),
        ("dot.toml", "port = 1", "port = 4", r"input\[1\].port must be an integer from 0 to 3"),
        ("dot.toml", "count = 8", "count = 200\nstride = 400", r"count must be .* 1 to 163"),
        ("dot.toml", "count = 2", "count = 2\nstride = 8", r"unknown key 'output\[0\].stride'"),
        ("dot.toml", "0x20100", "0x3fffc", r"memory\[1\].address must be"),
        ("dot.toml", "[1, 2,", "[1.5, 2,", r"memory\[0\].words must be a list of integers"),
        ("dot.toml", '"dot.hex"', '"absent.hex"', "cannot read"),
        ("dot.hex", "00000000 ", "", "has 80 words, not 79"),
        ("dot.hex", "00000000", "0000000g", r"dot.hex:2:19: expected a 32-bit hexadecimal word"),
    ],
)
def test_a_mistake_in_the_files_is_named(folder, name, old, new, message):
    with pytest.raises(CgraError, match=message):
        run_edited(folder, name, old, new)


def test_any_bitstream_is_drawn_and_runs_or_is_explained(folder):
    rng = np.random.default_rng(0)
    for _ in range(25):
        words = rng.integers(0, 2**32, (16, 5))
        words[:, 0] &= rng.integers(0, 2**32, 16)
        words[:, 4] |= rng.integers(0, 64, 16) << 26
        (folder / "dot.hex").write_text(" ".join(f"{word:x}" for word in words.flat))
        run = run_manual(folder / "dot.toml")
        assert "PE(3,3)" in texts(run.svg)
        assert len(run.written[0]) == 2 if run.fault is None else "traced through" in run.fault


@pytest.mark.parametrize("device", [STRELA, array(2, 2), array(4, 6)], ids=lambda d: d.name)
def test_a_picture_shows_every_pe_and_keeps_its_title_as_text(device):
    words = map_graph(dot_tile(1, 1), device).with_parameters({"k": 7})
    shown = texts(draw(words, device, "<b>é & \0"))
    assert shown[0] == "<b>é &  "
    assert sum(text.startswith("PE(") for text in shown) == device.pes
    assert shown.count("every 7") == 1


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_comment_ends_with_its_line(folder, line_end):
    words = folder / "dot.hex"
    words.write_text(words.read_text(), newline=line_end)
    assert run_manual(folder / "dot.toml").written == {0: [10, 85]}
