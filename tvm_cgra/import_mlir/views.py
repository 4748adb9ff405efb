"""Memrefs as windows on a storage. A chain of views composes into subscripts of that storage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.index import (
    ONE,
    Index,
    Symbol,
    linearize,
    row_major_strides,
)
from tvm_cgra.import_mlir.integers import normalize
from tvm_cgra.import_mlir.program import Access, Node, Storage
from tvm_cgra.import_mlir.scalar_type import I32

_AXES = [Symbol(I32.range) for _ in range(limits.RANK)]
_LARGEST_SUBSCRIPT = 512


def axes(rank: int) -> list[Index]:
    """Placeholders for the subscripts of a view."""
    if rank > limits.RANK:
        raise CgraError(f"rank {rank} is past the limit of {limits.RANK}")
    return [Index.of(axis) for axis in _AXES[:rank]]


def note_access(b: Builder, name: str, indices: Sequence[Index], shape: Sequence[Index]) -> None:
    b.program.accesses.append(Access(b.now(), name, tuple(indices), tuple(shape)))


@dataclass(frozen=True)
class View:
    storage: Storage
    shape: tuple[Index, ...]
    subscripts: tuple[Index, ...]
    """The storage's subscripts in terms of `axes`."""

    @staticmethod
    def whole(storage: Storage, shape: Sequence[Index] | None = None) -> View:
        shape = storage.shape if shape is None else shape
        return View(storage, tuple(shape), tuple(axes(len(shape))))

    @property
    def is_whole(self) -> bool:
        return self == View.whole(self.storage)

    def locate(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        """The storage's subscripts for an element of this view."""
        if self.subscripts == tuple(axes(len(indices))):
            return tuple(indices)
        values = dict(zip(_AXES, indices, strict=False))
        return tuple(subscript.substitute(values) for subscript in self.subscripts)

    def derive(self, shape: Sequence[Index], indices: Sequence[Index]) -> View:
        """The view of `shape` whose element `axes` is this one's element `indices`."""
        subscripts = self.locate(indices)
        if any(subscript.size > _LARGEST_SUBSCRIPT for subscript in subscripts):
            raise CgraError(
                f"these views need a subscript past the limit of {_LARGEST_SUBSCRIPT} terms"
            )
        return View(self.storage, tuple(shape), subscripts)

    def offset_of(self, indices: Sequence[Index]) -> Index:
        """How many elements lie between the storage's address and an element of this view."""
        storage = self.storage
        strides = storage.strides or row_major_strides(storage.shape)
        return storage.offset + linearize(self.locate(indices), strides)

    def _checked(self, b: Builder, indices: Sequence[Index]) -> tuple[Index, ...]:
        """Locate an element, and have its bounds checked."""
        located, name = self.locate(indices), self.storage.name
        note_access(b, name, located, self.storage.shape)
        if (located, self.storage.shape) != (tuple(indices), self.shape):
            note_access(b, f"a view of {name}", indices, self.shape)
        return located

    def load(self, b: Builder, indices: Sequence[Index]) -> Node:
        storage, located = self.storage, self._checked(b, indices)
        if storage.is_constant and all(size == ONE for size in storage.shape):
            return b.constant(storage.type.signless, storage.contents.flat[0])
        return normalize(b, b.load(storage, located))

    def store(self, b: Builder, indices: Sequence[Index], value: Node) -> None:
        if self.storage.is_constant:
            raise CgraError(f"this writes to the constant {self.storage.name}")
        b.store(self.storage, self._checked(b, indices), value)


def copy(b: Builder, source: View, target: View) -> None:
    if source == target:
        return
    for have, want in zip(source.shape, target.shape, strict=True):
        if (have - want).constant:
            raise CgraError(f"the sizes of a copy differ by {abs((have - want).offset)}")
    storage = source.storage
    is_splat = storage.is_constant and storage.contents.size and not any(storage.contents.strides)
    with b.each_element(source.shape) as at:
        if is_splat:
            target.store(b, at, b.constant(storage.type.signless, storage.contents.flat[0]))
        else:
            target.store(b, at, source.load(b, at))


def has_identity_layout(given: mlir.MemRefType) -> bool:
    identity = mlir.AffineMap.get_identity(given.rank, given.context)
    return isinstance(given.layout, mlir.AffineMapAttr) and given.layout.value == identity
