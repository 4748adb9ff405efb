"""A database's file: one line of JSON for each trial, only ever appended to."""

from __future__ import annotations

import json
import os
import zlib
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from tvm_cgra.errors import CgraError

FILE_NAME = "tvm-cgra-trials.jsonl"
VERSION = 1

_LINE_START = b'{"version": '
_CUT_SHORT = b" (cut short)"
"""Ends a line whose writer was killed, so that it is not taken for damage once others follow."""

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Trial:
    name: str
    """The function's, for people who read the file."""
    function: str
    device: str
    """Digests of the source function and of the device's description."""
    cycles: int | None
    """None for a candidate that does not count."""
    trace: list[Any]
    """As `Trace.as_json` gives it."""


def read_trials(folder: Folder) -> list[Trial]:
    """Every finished trial, oldest first."""
    path = Path(folder, FILE_NAME)
    try:
        if not path.parent.is_dir():
            raise CgraError(f"there is no folder {folder}; `tvm-cgra tune` makes a database")
        if not path.exists():
            return []
        if not path.is_file():
            raise CgraError(f"the database is damaged: {path} is not a file")
        with path.open("rb") as file:
            trials = [_read_line(line, f"{path}:{number}") for number, line in enumerate(file, 1)]
    except OSError as error:
        raise CgraError(f"cannot read {path}: {error.strerror}") from None
    return [trial for trial in trials if trial is not None]


def make_folder(folder: Folder) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CgraError(f"cannot make the database's folder {folder}: {error.strerror}") from None


def append_trial(folder: Folder, trial: Trial) -> None:
    """Add a line in one write, so that several processes may share a database."""
    path = Path(folder, FILE_NAME)
    entry = {"version": VERSION, **asdict(trial)}
    line = json.dumps(entry | {"checksum": _checksum(entry)}).encode() + b"\n"
    try:
        with path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            is_whole = file.read(1) in (b"", b"\n")
            file.write(line if is_whole else _CUT_SHORT + b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise CgraError(f"cannot write {path}: {error.strerror}") from None


def _read_line(line: bytes, place: str) -> Trial | None:
    text, marked, _ = line.rstrip(b"\r\n").partition(_CUT_SHORT)
    try:
        entry = json.loads(text.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        is_unfinished = marked or not line.endswith(b"\n")
        if not text.strip() or (is_unfinished and _LINE_START.startswith(text[: len(_LINE_START)])):
            return None
        raise _damaged(place, "it is not JSON") from None
    version = entry.get("version") if isinstance(entry, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(place, "it has no format version")
    if version > VERSION:
        raise CgraError(
            f"{place}: the database has format version {version}, and this release reads up to "
            f"{VERSION}; upgrade tvm-cgra or tune into another folder"
        )
    names = [field.name for field in fields(Trial)]
    if entry.pop("checksum", None) != _checksum(entry) or not entry.keys() >= set(names):
        raise _damaged(place, "its checksum is wrong")
    return Trial(**{name: entry[name] for name in names})


def _checksum(entry: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(entry, sort_keys=True).encode()):08x}"


def _damaged(place: str, reason: str) -> CgraError:
    return CgraError(
        f"{place}: the database is damaged at this line: {reason}; "
        "remove the line to keep the other trials, or tune into another folder"
    )
