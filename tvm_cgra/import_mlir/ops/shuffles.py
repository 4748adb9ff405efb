"""Making vectors, and moving their elements about."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from iree.compiler import ir as mlir

from tvm_cgra.import_mlir.index import ONE, ZERO, Index, delinearize, linearize, row_major_strides
from tvm_cgra.import_mlir.integers import all_of
from tvm_cgra.import_mlir.program import Node
from tvm_cgra.import_mlir.translator import Translator, Value, handles, integers
from tvm_cgra.import_mlir.vectors import (
    Vector,
    as_vector,
    recipe,
    shape_of,
    temporary,
    without_units,
    writable_copy,
)
from tvm_cgra.import_mlir.views import note_access


@handles("vector.broadcast")
def _broadcast(t: Translator, op: mlir.Operation) -> Value:
    source = as_vector(t[op.operands[0]])

    def element(at: Sequence[Index]) -> Node:
        pairs = zip(at[len(at) - len(source.shape) :], source.shape, strict=True)
        return source.at([ZERO if size == ONE else index for index, size in pairs])

    return recipe(t, op.result, element, source)


@handles("vector.transpose")
def _transpose(t: Translator, op: mlir.Operation) -> Value:
    source, order = t[op.operands[0]], integers(op, "permutation")
    inverse = [order.index(axis) for axis in range(len(order))]
    return recipe(t, op.result, lambda at: source.at([at[axis] for axis in inverse]), source)


@handles("vector.shape_cast")
def _shape_cast(t: Translator, op: mlir.Operation) -> Value:
    source, shape = t[op.operands[0]], shape_of(op.result.type)

    def element(at: Sequence[Index]) -> Node:
        if without_units(shape, shape) == without_units(source.shape, source.shape):
            rest = iter(without_units(at, shape))
            return source.at([ZERO if size == ONE else next(rest) for size in source.shape])
        offset = t.bounded(linearize(at, row_major_strides(shape)))
        return source.at(delinearize(offset, source.shape))

    return recipe(t, op.result, element, source)


def _position(t: Translator, op: mlir.Operation, vector_operand: int) -> list[Index]:
    vector, *dynamic = list(op.operands)[vector_operand:]
    position = t.mixed(op.attributes["static_position"], dynamic)
    note_access(t, "the vector", position, t[vector].shape[: len(position)])
    return position


@handles("vector.extract")
def _extract(t: Translator, op: mlir.Operation) -> Value:
    source, position = t[op.operands[0]], _position(t, op, 0)
    return recipe(t, op.result, lambda at: source.at([*position, *at]), source)


def _shifted(at: Sequence[Index], offsets: Sequence[int]) -> list[Index]:
    return [index + (offsets[axis] if offsets[axis:] else 0) for axis, index in enumerate(at)]


@handles("vector.extract_strided_slice")
def _extract_slice(t: Translator, op: mlir.Operation) -> Value:
    source, offsets = t[op.operands[0]], integers(op, "offsets")
    return recipe(t, op.result, lambda at: source.at(_shifted(at, offsets)), source)


@handles("vector.insert", "vector.insert_strided_slice")
def _insert(t: Translator, op: mlir.Operation) -> Vector:
    part, whole = as_vector(t[op.operands[0]]), writable_copy(t, op.operands[1], op, op.result)
    is_slice = op.name != "vector.insert"
    position = [ZERO] * (len(whole.shape) - len(part.shape)) if is_slice else _position(t, op, 1)
    with t.each_element(part.shape) as at:
        indices = _shifted([*position, *at], integers(op, "offsets") if is_slice else [])
        whole.assign(t, indices, part.at(at))
    return whole


@handles("vector.from_elements")
def _from_elements(t: Translator, op: mlir.Operation) -> Vector:
    vector = temporary(t, op.result)
    for number, element in enumerate(t.values(op.operands)):
        vector.assign(t, delinearize(Index.of(number), vector.shape), element)
    return vector


@handles("vector.step")
def _step(t: Translator, op: mlir.Operation) -> Value:
    return recipe(t, op.result, lambda at: t.value_of(at[0]))


@handles("vector.constant_mask", "vector.create_mask")
def _mask(t: Translator, op: mlir.Operation) -> Value:
    sizes = t.indices(op.operands) or [Index.of(size) for size in integers(op, "mask_dim_sizes")]
    below = partial(t.compare, "lt")
    return recipe(t, op.result, lambda at: all_of(t, map(below, at or [ZERO], sizes)))
