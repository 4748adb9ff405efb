"""A DPAS built-in, emulated on the packed components that the hardware takes.

Consecutive values along K share a component, lower indices in lower bits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from tvm import DataType, ir, tirx

from tvm_cgra.host.scalars import cast
from tvm_cgra.ir.build import Index, index, loop, sequence
from tvm_cgra.ir.visit import dtype_of
from tvm_cgra.target.intrinsics.tile import Matrix, local_matrix, opaque_block
from tvm_cgra.target.legality import Intrinsic
from tvm_cgra.target.legality.rows import TF32, TF32_MANTISSA_BITS, dtype_holding

_FLOAT32_MANTISSA_BITS = 23
_TF32_MASK = (1 << 32) - (1 << (_FLOAT32_MANTISSA_BITS - TF32_MANTISSA_BITS))
_WORD = "uint32"


@dataclass(frozen=True)
class Packing:
    """Values of type `element` in components of type `storage`."""

    element: str
    storage: str

    @property
    def bits(self) -> int:
        return int(DataType(dtype_holding(self.element)).bits)

    @property
    def count(self) -> int:
        """The values in a component."""
        return int(DataType(self.storage).bits) // self.bits

    def pack(self, value_at: Callable[[int], ir.Expr]) -> ir.Expr:
        fields = [
            tirx.shift_left(self._field(_bits_of(value_at(slot))), _word(slot * self.bits))
            for slot in range(self.count)
        ]
        return _from_bits(reduce(tirx.bitwise_or, fields), self.storage)

    def unpack(self, component: ir.Expr, slot: Index) -> ir.Expr:
        """A value as a float, or as an int32."""
        shift = cast(_WORD, index(slot * self.bits))
        field = self._field(tirx.shift_right(_bits_of(component), shift))
        if self.element.startswith("uint"):
            return tirx.Cast("int32", field)
        if self.element.startswith("int"):
            sign = 1 << (self.bits - 1)
            return tirx.Cast("int32", tirx.bitwise_xor(field, _word(sign))) - sign
        if self.element == TF32:
            field = tirx.bitwise_and(field, _word(_TF32_MASK))
        return _from_bits(field, dtype_holding(self.element))

    def _field(self, word: ir.Expr) -> ir.Expr:
        return tirx.bitwise_and(word, _word((1 << self.bits) - 1))


def emulate(intrinsic: Intrinsic, a: Matrix, b: Matrix, c: Matrix) -> tirx.Stmt:
    """Pack the tiles of A and B as the built-in takes them, and run it."""
    of_a, of_b = _packings(intrinsic)
    (m, k), n = a.shape, intrinsic.n
    a_packed = local_matrix("A_packed", [m, k // of_a.count], of_a.storage)
    b_packed = local_matrix("B_packed", [k // of_b.count, n], of_b.storage)

    def pack_a(i: ir.Expr, word: ir.Expr) -> tirx.Stmt:
        return a_packed.store(i, word, of_a.pack(lambda s: a.value(i, word * of_a.count + s)))

    def pack_b(word: ir.Expr, j: ir.Expr) -> tirx.Stmt:
        return b_packed.store(word, j, of_b.pack(lambda s: b.value(word * of_b.count + s, j)))

    body = [a_packed.each(pack_a), b_packed.each(pack_b), builtin(intrinsic, a_packed, b_packed, c)]
    return opaque_block(intrinsic.name, sequence(body), [a_packed, b_packed])


def builtin(intrinsic: Intrinsic, a: Matrix, b: Matrix, c: Matrix) -> tirx.Stmt:
    """`c += a * b` on packed operands, in the order of K and in the accumulator's type."""
    of_a, of_b = _packings(intrinsic)

    def step(i: ir.Expr, j: ir.Expr, k: ir.Expr) -> tirx.Stmt:
        left = of_a.unpack(a.load(i, k // of_a.count), k % of_a.count)
        right = of_b.unpack(b.load(k // of_b.count, j), k % of_b.count)
        term = tirx.Mul(cast(c.element, left), cast(c.element, right))
        return c.store(i, j, tirx.Add(c.load(i, j), term))

    return loop("k", intrinsic.k, lambda k: c.each(lambda i, j: step(i, j, k)))


def _packings(intrinsic: Intrinsic) -> tuple[Packing, Packing]:
    storage = intrinsic.row.storage
    return Packing(intrinsic.a, storage.a), Packing(intrinsic.b, storage.b)


def _word(value: int) -> ir.Expr:
    return tirx.const(value, _WORD)


def _bits_of(value: ir.Expr) -> ir.Expr:
    """A word whose low bits are those of `value`."""
    dtype = dtype_of(value)
    if "float" in dtype:
        value = tirx.reinterpret(f"uint{DataType(dtype).bits}", value)
    return cast(_WORD, value)


def _from_bits(word: ir.Expr, dtype: str) -> ir.Expr:
    return tirx.reinterpret(dtype, cast(f"uint{DataType(dtype).bits}", word))
