"""Compile the matrix products in MLIR and TensorIR for the STRELA CGRA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvm_cgra.errors import CgraError, ScheduleError, VerificationError

if TYPE_CHECKING:
    from tvm_cgra import relax, schedules
    from tvm_cgra.backends import Run
    from tvm_cgra.compiler import compile, create_schedule
    from tvm_cgra.fabric.device import Device, load_device
    from tvm_cgra.import_mlir import import_file, import_text
    from tvm_cgra.kernel import Kernel
    from tvm_cgra.report import Report
    from tvm_cgra.target.registration import tvm_target

__all__ = [
    "CgraError",
    "Device",
    "Kernel",
    "Report",
    "Run",
    "ScheduleError",
    "VerificationError",
    "compile",
    "create_schedule",
    "import_file",
    "import_text",
    "load_device",
    "relax",
    "schedules",
    "tvm_target",
]

# TVM takes over a second to import, which `tvm-cgra --help` must not wait for.
_HOMES = {
    "Device": "fabric.device",
    "Kernel": "kernel",
    "Report": "report",
    "Run": "backends",
    "compile": "compiler",
    "create_schedule": "compiler",
    "import_file": "import_mlir",
    "import_text": "import_mlir",
    "load_device": "fabric.device",
    "tvm_target": "target.registration",
}


def __dir__() -> list[str]:
    return __all__


# Hidden from type checkers, which would otherwise accept any misspelled name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
