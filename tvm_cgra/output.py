"""Writing results to disk so that a failure loses neither the last build nor the user's files."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from tvm_cgra.errors import CgraError

__all__ = ["write_file", "write_folder"]

MANIFEST = ".tvm-cgra-files.json"
"""Lists the files of a folder's last build with their digests."""


def write_file(path: str | os.PathLike[str], contents: str | bytes) -> None:
    """Write one file, which ends up either as it was or complete."""
    target = Path(path)
    with _reporting(target):
        if target.is_char_device() or target.is_fifo():
            target.write_bytes(_encoded(contents))
            return
        # A link that the user named keeps pointing at the file.
        target = Path(os.path.realpath(target))
        with _Transaction() as transaction:
            transaction.stage(target, _encoded(contents))


def write_folder(path: str | os.PathLike[str], files: Mapping[str, str | bytes]) -> None:
    """Make `files`, named by relative paths, the build output in the folder `path`.

    Either all are written or the folder stays as it was. Files of the previous build that this one
    lacks are removed, unless they were edited since. Any other file that would be overwritten is
    kept beside the new one, as `NAME.orig`.
    """
    folder = Path(path)
    contents = {name: _encoded(data) for name, data in files.items()}
    for name in contents:
        if not _is_inside(name):
            raise CgraError(f"cannot write {name!r}: it is not a file name inside {folder}")
    digests = {name: _digest(data) for name, data in contents.items()}
    with _reporting(folder), _Transaction() as transaction:
        previous = _read_manifest(folder)
        for name, data in contents.items():
            target = folder / name
            if target.is_file() and not _holds(target, previous.get(name), digests[name]):
                transaction.stage(_backup_name(target), target.read_bytes())
            transaction.stage(target, data)
        for name, digest in previous.items():
            if name not in contents and _holds(folder / name, digest):
                transaction.remove(folder / name)
        transaction.stage(folder / MANIFEST, json.dumps(digests, indent=1).encode())


class _Transaction:
    """Changes to several files, prepared on the side and then made by renaming."""

    def __init__(self) -> None:
        self._changes: list[tuple[Path, Path | None]] = []
        self._scratch: list[Path] = []
        self._new_folders: list[Path] = []

    def stage(self, target: Path, data: bytes) -> None:
        if target.is_dir():
            raise CgraError(f"cannot write {target}: a folder of that name is in the way")
        self._make_folder(target.parent)
        staged = self._scratch_beside(target)
        staged.write_bytes(data)
        self._changes.append((target, staged))

    def remove(self, target: Path) -> None:
        self._changes.append((target, None))

    def __enter__(self) -> _Transaction:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        committed = False
        try:
            if error is None:
                self._commit()
                committed = True
        finally:
            for path in self._scratch:
                path.unlink(missing_ok=True)
            if not committed:
                for folder in reversed(self._new_folders):
                    with contextlib.suppress(OSError):
                        folder.rmdir()

    def _commit(self) -> None:
        if len(self._changes) == 1 and (only := self._changes[0][1]):
            only.replace(self._changes[0][0])
            return
        with contextlib.ExitStack() as undo:
            for target, staged in self._changes:
                earlier = self._scratch_beside(target) if os.path.lexists(target) else None
                undo.callback(_restore, target, earlier)
                if earlier:
                    target.replace(earlier)
                if staged:
                    staged.replace(target)
            undo.pop_all()

    def _make_folder(self, folder: Path) -> None:
        for part in [*reversed(folder.parents), folder]:
            if part.is_dir():
                continue
            if os.path.lexists(part):
                raise CgraError(f"cannot make the folder {part}: a file of that name is in the way")
            part.mkdir(exist_ok=True)
            self._new_folders.append(part)

    def _scratch_beside(self, target: Path) -> Path:
        self._scratch.append(target.with_name(f".tvm-cgra-{secrets.token_hex(8)}.tmp"))
        return self._scratch[-1]


def _restore(target: Path, earlier: Path | None) -> None:
    if earlier is None:
        target.unlink(missing_ok=True)
    elif os.path.lexists(earlier):
        earlier.replace(target)


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CgraError(f"cannot write {path}: {error.strerror or error}") from error


def _read_manifest(folder: Path) -> dict[str, str]:
    """The last build's files. Without a readable list, no file counts as ours."""
    try:
        listed = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    if not isinstance(listed, dict):
        return {}
    return {name: digest for name, digest in listed.items() if _is_inside(name)}


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.name) and not path.is_absolute() and ".." not in path.parts


def _holds(path: Path, *digests: str | None) -> bool:
    return path.is_file() and _digest(path.read_bytes()) in digests


def _backup_name(path: Path) -> Path:
    while os.path.lexists(path):
        path = path.with_name(path.name + ".orig")
    return path


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _encoded(contents: str | bytes) -> bytes:
    return contents.encode() if isinstance(contents, str) else contents
