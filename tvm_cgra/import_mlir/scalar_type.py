"""MLIR's scalar types, and the TVM types that hold them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError

_NATIVE_BITS = (8, 16, 32, 64)


@dataclass(frozen=True)
class ScalarType:
    kind: str
    """One of int, uint, index, float and bfloat."""
    bits: int

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "bfloat")

    @property
    def native(self) -> ScalarType:
        """The narrowest type of this kind that a processor computes in."""
        return ScalarType(self.kind, next(bits for bits in _NATIVE_BITS if bits >= self.bits))

    @property
    def is_odd(self) -> bool:
        """Whether values lie, sign-extended, in a wider TVM type."""
        return self.bits not in (1, 4, *_NATIVE_BITS)

    @property
    def stored_bits(self) -> int:
        return 4 if self.bits == 4 else self.native.bits

    @property
    def signless(self) -> ScalarType:
        return ScalarType("int", self.bits) if self.kind == "uint" else self

    @cached_property
    def dtype(self) -> str:
        if self.bits == 1:
            return "bool"
        return f"{'int' if self.kind == 'index' else self.kind}{self.stored_bits}"

    @property
    def range(self) -> tuple[int, int]:
        return -(1 << self.bits - 1), (1 << self.bits - 1) - 1

    def wrap(self, value: int) -> int:
        """The signed integer with the low bits of `value`."""
        half = 1 << self.bits - 1
        return (value + half) % (2 * half) - half


BOOL = ScalarType("int", 1)
I32 = ScalarType("int", 32)
I64 = ScalarType("int", 64)
INDEX = ScalarType("index", 64)
F32 = ScalarType("float", 32)
F64 = ScalarType("float", 64)

_BY_CLASS = {
    mlir.IndexType: INDEX,
    mlir.F16Type: ScalarType("float", 16),
    mlir.BF16Type: ScalarType("bfloat", 16),
    mlir.F32Type: F32,
    mlir.F64Type: F64,
}


def scalar_type(given: mlir.Type) -> ScalarType:
    if isinstance(given, mlir.IntegerType) and 1 <= given.width <= 64:
        unsigned = ScalarType("uint", given.width)
        if not given.is_unsigned or given.width == 1:
            return unsigned.signless
        if not unsigned.is_odd:
            return unsigned
    if type(given) in _BY_CLASS:
        return _BY_CLASS[type(given)]
    raise CgraError(
        f"the type {str(given)[:100]} is not supported here; "
        "scalars are i1 to i64, index, f16, bf16, f32 or f64"
    )


def element_type(given: mlir.Type) -> ScalarType:
    """The type of a scalar, or of the elements of a memref or vector."""
    return scalar_type(given.element_type if isinstance(given, mlir.ShapedType) else given)
