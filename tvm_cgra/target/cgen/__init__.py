"""Freestanding C for the device's processor."""

from tvm_cgra.target.cgen.memory import MemoryMap, Pool, Temporary
from tvm_cgra.target.cgen.program import FlatProgram, Slot, prepare
from tvm_cgra.target.cgen.self_check import self_check
from tvm_cgra.target.cgen.source import emit

__all__ = ["FlatProgram", "MemoryMap", "Pool", "Slot", "Temporary", "emit", "prepare", "self_check"]
