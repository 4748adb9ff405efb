import json
from pathlib import Path

import pytest

from tvm_cgra.errors import CgraError
from tvm_cgra.output import MANIFEST, write_file, write_folder


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file() and path.name != MANIFEST
    }


def test_a_rebuild_removes_only_its_own_unedited_files(tmp_path):
    folder = tmp_path / "new folder" / "out"
    write_folder(folder, {"a.c": "1", "stale.svg": b"2", "edited.svg": "3", "sub/b": "4"})
    (folder / "edited.svg").write_text("mine")
    (folder / "notes").write_text("mine too")
    write_folder(folder, {"a.c": "5"})
    assert contents(folder) == {"a.c": "5", "edited.svg": "mine", "notes": "mine too"}


def test_a_users_file_of_the_same_name_is_kept(tmp_path):
    for text in ("first", "second"):
        (tmp_path / "main.c").write_text(text)
        write_folder(tmp_path, {"main.c": "ours"})
    write_folder(tmp_path, {"main.c": "ours again"})
    expected = {"main.c": "ours again", "main.c.orig": "first", "main.c.orig.orig": "second"}
    assert contents(tmp_path) == expected


@pytest.mark.parametrize("failing_step", range(10))
def test_an_interrupted_build_leaves_the_earlier_output(tmp_path, monkeypatch, failing_step):
    write_folder(tmp_path, {"a": "1", "b": "2", "stale": "3"})
    manifest = (tmp_path / MANIFEST).read_text()
    steps = iter(range(100))

    def interrupted(original):
        def step(*args):
            if next(steps) == failing_step:
                raise KeyboardInterrupt
            return original(*args)

        return step

    monkeypatch.setattr(Path, "replace", interrupted(Path.replace))
    monkeypatch.setattr(Path, "write_bytes", interrupted(Path.write_bytes))
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, {"a": "4", "sub/new": "5", "b": "6"})
    assert contents(tmp_path) == {"a": "1", "b": "2", "stale": "3"}
    assert (tmp_path / MANIFEST).read_text() == manifest
    assert not (tmp_path / "sub").exists()


@pytest.mark.parametrize("manifest", ["{", "[]", None])
def test_a_damaged_manifest_removes_nothing(tmp_path, manifest):
    write_folder(tmp_path, {"outside": "1"})
    digest = json.loads((tmp_path / MANIFEST).read_text())["outside"]
    write_folder(tmp_path / "out", {"a": "2"})
    (tmp_path / "out" / MANIFEST).write_text(manifest or json.dumps({"../outside": digest}))
    write_folder(tmp_path / "out", {"b": "3"})
    assert contents(tmp_path) == {"outside": "1", "out/a": "2", "out/b": "3"}


def test_obstacles_are_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "a.c").mkdir()
    with pytest.raises(CgraError, match="file: a file of that name is in the way"):
        write_folder(tmp_path / "file" / "out", {"a.c": ""})
    with pytest.raises(CgraError, match=r"a\.c: a folder of that name is in the way"):
        write_folder(tmp_path, {"b.c": "", "a.c": ""})
    with pytest.raises(CgraError, match="File name too long"):
        write_file(tmp_path / ("x" * 300), "")
    with pytest.raises(CgraError, match="not a file name inside"):
        write_folder(tmp_path / "out", {"../b.c": ""})
    assert contents(tmp_path) == {"file": "mine"}


def test_write_file_writes_through_a_link(tmp_path):
    write_file(tmp_path / "sub" / "real", "1")
    (tmp_path / "link").symlink_to(tmp_path / "sub" / "real")
    write_file(tmp_path / "link", b"2")
    assert contents(tmp_path) == {"sub/real": "2", "link": "2"}
