"""What a legality table holds, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass

from tvm_cgra.target.legality.flags import flags_for

TF32 = "tf32"
"""A float32 of which only the upper `TF32_MANTISSA_BITS` bits of the mantissa count."""
TF32_MANTISSA_BITS = 10


def dtype_holding(element: str) -> str:
    """TVM's type for the values of a row's element type."""
    return "float32" if element == TF32 else element


@dataclass(frozen=True)
class Storage:
    """The types of the components that a call's matrices are packed into."""

    result: str
    a: str
    b: str


@dataclass(frozen=True)
class Row:
    """One legal combination of element types."""

    name: str
    k: int | None
    """None where any K will do."""
    accumulator: str
    a: str
    b: str
    storage: Storage

    @property
    def flags(self) -> int:
        return flags_for(self.a, self.b, self.accumulator)


@dataclass(frozen=True)
class Tile:
    """A legal shape of the output."""

    m: int
    n: int
    one_pass: bool = True
    """False for a tile that the target computes as several smaller ones."""

    def __str__(self) -> str:
        return f"{self.m}x{self.n}"


@dataclass(frozen=True)
class Subgroup:
    """A number of work items that may share a call."""

    size: int
    name: str
    b_components: int


@dataclass(frozen=True)
class Intrinsic:
    """A row at one tile: `C[m, n] += A[m, k] * B[k, n]`."""

    name: str
    row: Row
    tile: Tile
    subgroup: Subgroup | None
    """None on the CGRA."""

    @property
    def m(self) -> int:
        return self.tile.m

    @property
    def n(self) -> int:
        return self.tile.n

    @property
    def k(self) -> int | None:
        return self.row.k

    @property
    def a(self) -> str:
        return self.row.a

    @property
    def b(self) -> str:
        return self.row.b

    @property
    def accumulator(self) -> str:
        return self.row.accumulator

    @property
    def mantissa_bits(self) -> int | None:
        """How much of each float32 operand's mantissa counts, or None where nothing is dropped."""
        return TF32_MANTISSA_BITS if TF32 in (self.a, self.b) else None
