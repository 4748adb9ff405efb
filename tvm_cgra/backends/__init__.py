"""What differs between targets: how products are scheduled, run and shipped."""

from __future__ import annotations

import os
from pathlib import Path

from tvm_cgra.backends.base import Backend, Build, Run
from tvm_cgra.backends.cgra import CgraBackend
from tvm_cgra.backends.native import DpasBackend, LlvmBackend
from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.target.legality import table_for, table_names

__all__ = ["Backend", "Build", "CgraBackend", "Run", "Target", "backend_for"]

Target = str | os.PathLike[str] | Device
"""A target's name, the path of a device file, or a device."""


def backend_for(target: Target) -> Backend:
    if isinstance(target, Device):
        return CgraBackend(target)
    if target == "llvm":
        return LlvmBackend()
    if target in ("cgra", "strela") or Path(target).suffix == ".toml":
        return CgraBackend(load_device(target))
    if target in table_names():
        return DpasBackend(table_for(str(target)))
    names = ", ".join([*table_names(), "llvm"])
    raise CgraError(f"there is no target {str(target)!r}; give one of {names}, or a FILE.toml")
