"""What an input port can stream."""

from __future__ import annotations

from functools import lru_cache

from tvm import ir, tirx

from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.host.scalars import ScalarType, type_of
from tvm_cgra.ir.build import Index
from tvm_cgra.ir.linear import divide, largest, simplify, smallest
from tvm_cgra.ir.visit import dtype_of, find_all

WORD_TYPES = ("int32", "uint32")
NARROW_TYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16")
BYTE_BITS = 8
WORD_BITS = WORD_BYTES * BYTE_BITS


def word_load(value: ir.Expr) -> ir.TensorLoad | None:
    """The load whose bits `value` is, if it loads a whole word."""
    while isinstance(value, tirx.Cast) and dtype_of(value) in WORD_TYPES:
        value = value.value
    return value if isinstance(value, ir.TensorLoad) and dtype_of(value) in WORD_TYPES else None


def element_of(factor: ir.Expr) -> ScalarType:
    """The type whose values a widened load takes: `uint8` for bytes that are zero-extended."""
    bits = type_of(load_of(factor)).bits
    while isinstance(factor, tirx.Cast | tirx.Mul) and type_of(factor).bits > bits:
        factor = factor.value if isinstance(factor, tirx.Cast) else factor.b
    return type_of(factor)


@lru_cache(maxsize=16)  # The planner asks again for each of its plans.
def load_of(factor: ir.Expr) -> ir.TensorLoad:
    """The element that a factor widens, and perhaps scales."""
    return find_all(factor, ir.TensorLoad)[-1]


def reach(device: Device) -> int:
    """The most that a stream's count times its stride may be, in words."""
    return device.max_stream_bytes // WORD_BYTES


def longest_stream(stride: Index, device: Device) -> ir.Expr:
    """The most words that one launch can read `stride` words apart.

    A stride that the register cannot hold leaves streams of one word, whose stride is unused.
    """
    count = divide(reach(device), register_stride(stride, device))
    return simplify(tirx.Select(simplify(stride) > 0, count, 1))


def register_stride(stride: Index, device: Device) -> ir.Expr:
    return smallest(largest(stride, 1), reach(device))


def workspace(name: str, words: int, bank: int | None = None) -> tirx.Var:
    """A temporary in interleaved RAM, or in one of the spare contiguous banks."""
    scope = "global.interleaved" if bank is None else f"global.bank{bank}"
    return tirx.decl_buffer((words,), "int32", name, scope=scope)
