"""Vector values: recipes for an element, backed by small temporaries without unit dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.index import ONE, Index
from tvm_cgra.import_mlir.program import Node, Storage
from tvm_cgra.import_mlir.scalar_type import ScalarType, element_type
from tvm_cgra.import_mlir.translator import Translator

Element = Callable[[Sequence[Index]], Node]

_DEAREST_RECIPE = 12


@dataclass(frozen=True, eq=False)
class Vector:
    """A vector, or a scalar seen as one of rank 0."""

    type: ScalarType
    shape: tuple[Index, ...]
    at: Element
    """Builds the element at some subscripts. What it reads stays fixed while the value lives."""
    cost: int = 1
    storage: Storage | None = None
    """The temporary that holds exactly this value."""
    owner: mlir.Value | None = None
    """The SSA value that `storage` was made for."""

    def assign(self, b: Builder, indices: Sequence[Index], value: Node) -> None:
        if self.storage is None:
            raise TypeError("only a temporary can be assigned to")
        b.store(self.storage, without_units(indices, self.shape), value)

    def fill(self, b: Builder, element: Element) -> None:
        with b.each_element(self.shape) as indices:
            self.assign(b, indices, element(indices))


def without_units(indices: Sequence[Index], shape: Sequence[Index]) -> list[Index]:
    return [index for index, size in zip(indices, shape, strict=True) if size != ONE]


def shape_of(given: mlir.Type) -> tuple[Index, ...]:
    if not isinstance(given, mlir.VectorType):
        return ()
    if given.scalable:
        raise CgraError(f"the scalable {given} is not supported")
    if math.prod(given.shape) > limits.VECTOR_ELEMENTS or given.rank > limits.RANK:
        raise CgraError(
            f"{str(given)[:100]} is past the limit of {limits.VECTOR_ELEMENTS} elements "
            f"in {limits.RANK} dimensions"
        )
    return tuple(map(Index.of, given.shape))


def as_vector(value: Vector | Node) -> Vector:
    """`value`, with a scalar standing for every element."""
    return value if isinstance(value, Vector) else Vector(value.type, (), lambda _: value, cost=0)


def as_result(vector: Vector, result: mlir.Value) -> Vector | Node:
    return vector if isinstance(result.type, mlir.VectorType) else vector.at([])


def held_in(b: Builder, storage: Storage, shape: Sequence[Index], owner: mlir.Value) -> Vector:
    def element(indices: Sequence[Index]) -> Node:
        return b.load(storage, without_units(indices, shape))

    return Vector(storage.type, tuple(shape), element, storage=storage, owner=owner)


def temporary(t: Translator, value: mlir.Value) -> Vector:
    """Uninitialised room for the scalar or vector `value`."""
    shape = shape_of(value.type)
    sizes = without_units(shape, shape)
    name, scalar = t.name_of(value, "vector" if sizes else "acc"), element_type(value.type).signless
    return held_in(
        t, t.storage(name, scalar, sizes, "temporary" if sizes else "register"), shape, value
    )


def materialize(t: Translator, value: mlir.Value, element: Element) -> Vector:
    vector = temporary(t, value)
    vector.fill(t, element)
    return vector


def recipe(t: Translator, result: mlir.Value, element: Element, *inputs: Vector) -> Vector | Node:
    """A result computed from `inputs` wherever it is read, unless that has grown dear."""
    cost = 1 + sum(vector.cost for vector in inputs)
    if cost > _DEAREST_RECIPE and isinstance(result.type, mlir.VectorType):
        return materialize(t, result, element)
    vector = Vector(element_type(result.type).signless, shape_of(result.type), element, cost)
    return as_result(vector, result)


def is_last_use(operand: mlir.Value, op: mlir.Operation) -> bool:
    """Whether `op` is the only user of `operand`, and runs once for each time it is defined."""
    uses = iter(operand.uses)
    next(uses)
    block = (
        operand.owner if isinstance(operand, mlir.BlockArgument) else operand.owner.operation.block
    )
    return next(uses, None) is None and block == op.block


def writable_copy(
    t: Translator, operand: mlir.Value, op: mlir.Operation, result: mlir.Value
) -> Vector:
    """A temporary for `result` that starts as `operand`: the operand's own, if that is free."""
    vector = as_vector(t[operand])
    if vector.storage and vector.owner == operand and is_last_use(operand, op):
        return held_in(t, vector.storage, vector.shape, result)
    return materialize(t, result, vector.at)
