"""The fabric: devices, dataflow graphs, their mapping to bitstreams, and the simulator."""

from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.fabric.graph import Graph

__all__ = ["Device", "Graph", "load_device"]
