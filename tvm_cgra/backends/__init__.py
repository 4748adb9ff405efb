"""What differs between targets: how products are scheduled, run and shipped."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import tvm

from tvm_cgra.backends.base import Backend, Build, Run
from tvm_cgra.backends.cgra import CgraBackend
from tvm_cgra.backends.native import DpasBackend, LlvmBackend
from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.target.legality import table_for, table_names
from tvm_cgra.target.registration import device_of

__all__ = ["Backend", "Build", "CgraBackend", "Run", "Target", "backend_for"]

Target: TypeAlias = str | os.PathLike[str] | Device | tvm.target.Target
"""A target's name, the path of a device file, a device, or TVM's target for one."""


def backend_for(target: Target) -> Backend:
    if isinstance(target, tvm.target.Target):
        return LlvmBackend() if target.kind.name == "llvm" else CgraBackend(device_of(target))
    if isinstance(target, Device):
        return CgraBackend(target)
    if not isinstance(target, str | os.PathLike):
        raise CgraError(f"a target is a name, a path, a Device or a Target, not {target!r}")
    if target == "llvm":
        return LlvmBackend()
    if target in ("cgra", "strela") or Path(target).suffix == ".toml":
        return CgraBackend(load_device(target))
    if target in table_names():
        return DpasBackend(table_for(str(target)))
    names = ", ".join([*table_names(), "llvm"])
    raise CgraError(f"there is no target {str(target)!r}; give one of {names}, or a FILE.toml")
