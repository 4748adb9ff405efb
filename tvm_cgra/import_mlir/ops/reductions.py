"""Vector contractions and reductions, as ordinary loop nests."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.index import ONE, ZERO, Index
from tvm_cgra.import_mlir.integers import convert, resize
from tvm_cgra.import_mlir.ops.arith import binary
from tvm_cgra.import_mlir.program import Node
from tvm_cgra.import_mlir.scalar_type import BOOL
from tvm_cgra.import_mlir.translator import Translator, Value, handles, integers, keyword
from tvm_cgra.import_mlir.vectors import (
    Vector,
    as_result,
    as_vector,
    materialize,
    recipe,
    writable_copy,
)


def _combiner(op: mlir.Operation, total: Vector) -> str:
    """The arith operation for the kind of a reduction."""
    kind = keyword(op, "kind") if "kind" in op.attributes else "add"
    if kind in ("add", "mul", "and", "or", "xor"):
        return kind + ("f" if total.type.is_float else "i")
    return kind


def _accumulate(
    t: Translator, op: mlir.Operation, total: Vector, at: Sequence[Index], term: Node
) -> None:
    total.assign(t, at, binary(t, _combiner(op, total), total.at(at), term))


def _where_active(
    t: Translator, op: mlir.Operation, point: Sequence[Index], build: Callable[[], None]
) -> None:
    t.when(t.masks[op].at(point) if op in t.masks else t.constant(BOOL, True), build)


def _product(t: Translator, x: Node, y: Node) -> Node:
    return binary(t, "mulf" if x.type.is_float else "muli", x, y)


@handles("vector.contract")
def _contract(t: Translator, op: mlir.Operation) -> Value:
    factors, total = (
        t.values(list(op.operands)[:2]),
        writable_copy(t, op.operands[2], op, op.result),
    )
    if any(factor.type.is_float != total.type.is_float for factor in factors):
        raise CgraError("a contraction that mixes integers and floats is not supported")
    maps = [[dim.position for dim in m.value.results] for m in op.attributes["indexing_maps"]]
    sizes = {
        dim: size
        for factor, dims in zip(factors, maps, strict=False)
        for dim, size in zip(dims, factor.shape, strict=True)
    }
    promote = convert if total.type.is_float else resize
    with t.each_element([sizes[dim] for dim in sorted(sizes)]) as point:
        *read, written = ([point[dim] for dim in dims] for dims in maps)
        terms = (promote(t, f.at(at), total.type) for f, at in zip(factors, read, strict=True))
        _where_active(t, op, point, lambda: _accumulate(t, op, total, written, _product(t, *terms)))
    return as_result(total, op.result)


@handles("vector.outerproduct")
def _outer_product(t: Translator, op: mlir.Operation) -> Value:
    left, right = (as_vector(value) for value in t.values(list(op.operands)[:2]))
    if len(op.operands) == 2:
        return recipe(
            t, op.result, lambda at: _product(t, left.at(at[:1]), right.at(at[1:])), left, right
        )
    total = writable_copy(t, op.operands[2], op, op.result)
    with t.each_element(total.shape) as at:
        _accumulate(t, op, total, at, _product(t, left.at(at[:1]), right.at(at[1:])))
    return total


@handles("vector.multi_reduction")
def _multi_reduction(t: Translator, op: mlir.Operation) -> Value:
    source, reduced = t[op.operands[0]], integers(op, "reduction_dims")
    total = writable_copy(t, op.operands[1], op, op.result)
    with t.each_element(source.shape) as at:
        kept = [index for axis, index in enumerate(at) if axis not in reduced]
        _where_active(t, op, at, lambda: _accumulate(t, op, total, kept, source.at(at)))
    return as_result(total, op.result)


@handles("vector.reduction")
def _reduction(t: Translator, op: mlir.Operation) -> Value:
    source = t[op.operands[0]]
    if len(op.operands) == 2:
        total, start = writable_copy(t, op.operands[1], op, op.result), ZERO
    elif keyword(op, "kind") == "add":
        # Starting from nothing keeps every term in the loop. Adding -0.0 changes no float.
        total, start = materialize(t, op.result, lambda _: t.constant(source.type, -0.0)), ZERO
    else:
        first = source.at([ZERO] * len(source.shape))
        total, start = materialize(t, op.result, lambda _: first), ONE
    (count,) = source.shape or (ONE,)
    if count != start:
        with t.loop("e", start, count) as index:
            _accumulate(t, op, total, [], source.at([index][: len(source.shape)]))
    return total.at([])
