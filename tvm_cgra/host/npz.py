"""Reading and writing numpy's `.npz` files."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from tvm_cgra.errors import CgraError
from tvm_cgra.output import write_file

MAX_BYTES = 1 << 32
"""What a file may expand to: the device's whole address space."""


def read_npz(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file, by name. Nothing is ever unpickled."""
    try:
        archive = zipfile.ZipFile(path)
    except OSError as error:
        raise CgraError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise CgraError(f"{path} is not an .npz file as numpy.savez writes it: {error}") from None
    with archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise CgraError(f"{path} expands to {size:,} bytes; the limit is {MAX_BYTES:,}")
        return {
            name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()
        }


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    try:
        with archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    # Each decompressor, and the Python parser that reads the header, has errors of its own.
    except Exception as error:
        raise CgraError(f"cannot read {name!r} in {archive.filename}: {error}") from None


def write_npz(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    """Write exactly `path`, which ends up either as it was or complete."""
    contents = io.BytesIO()
    np.savez(contents, **arrays)
    write_file(path, contents.getvalue())
