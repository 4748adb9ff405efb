"""Compile the matrix products in MLIR and TensorIR for the STRELA CGRA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvm_cgra.errors import CgraError, ScheduleError, VerificationError

if TYPE_CHECKING:
    from tvm_cgra.compiler import compile, create_schedule
    from tvm_cgra.fabric.device import Device, load_device
    from tvm_cgra.import_mlir import import_file, import_text
    from tvm_cgra.kernel import Kernel
    from tvm_cgra.report import Report

__all__ = [
    "CgraError",
    "Device",
    "Kernel",
    "Report",
    "ScheduleError",
    "VerificationError",
    "compile",
    "create_schedule",
    "import_file",
    "import_text",
    "load_device",
]

# TVM takes over a second to import, which `tvm-cgra --help` must not wait for.
_HOMES = {
    "Device": "fabric.device",
    "Kernel": "kernel",
    "Report": "report",
    "compile": "compiler",
    "create_schedule": "compiler",
    "import_file": "import_mlir",
    "import_text": "import_mlir",
    "load_device": "fabric.device",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
