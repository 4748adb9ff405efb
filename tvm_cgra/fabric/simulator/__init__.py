"""A cycle-level simulator of the fabric, its ports and the banked memory, compiled by TVM."""

from tvm_cgra.fabric.simulator.soc import Counters, DeviceFault, Soc
from tvm_cgra.fabric.simulator.state import Access

__all__ = ["Access", "Counters", "DeviceFault", "Soc"]
