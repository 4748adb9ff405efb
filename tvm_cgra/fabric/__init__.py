"""The fabric: devices, dataflow graphs, their mapping to bitstreams, and the simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.fabric.graph import Graph

if TYPE_CHECKING:
    from tvm_cgra.fabric.mapper import Configuration, MappingError, Patch, map_graph
    from tvm_cgra.fabric.simulator import Access, Counters, DeviceFault, Soc

__all__ = [
    "Access",
    "Configuration",
    "Counters",
    "Device",
    "DeviceFault",
    "Graph",
    "MappingError",
    "Patch",
    "Soc",
    "load_device",
    "map_graph",
]


def __getattr__(name: str) -> Any:
    # The mapper and the simulator import TVM, which reading a device must not wait for.
    if name in __all__:
        for part in ("simulator", "mapper"):
            module = import_module(f"{__name__}.{part}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
