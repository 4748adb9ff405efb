"""Operations that make one memref a view of another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.index import (
    ONE,
    ZERO,
    Index,
    delinearize,
    linearize,
    row_major_strides,
)
from tvm_cgra.import_mlir.maps import apply_map
from tvm_cgra.import_mlir.translator import Translator, Value, handles, operand_groups
from tvm_cgra.import_mlir.views import View, axes


def _as_declared(view: View, given: mlir.Type) -> View:
    """`view` with the sizes that its new type states."""
    if not isinstance(given, mlir.MemRefType):
        return view
    if given.rank != len(view.shape):
        raise CgraError(f"a memref of rank {len(view.shape)} is not a {given}")
    shape = list(view.shape)
    for axis, size in enumerate(given.shape):
        if not given.is_dynamic_dim(axis):
            if shape[axis].constant not in (None, size):
                raise CgraError(f"dimension {axis} has size {shape[axis].offset}, not {size}")
            shape[axis] = Index.of(size)
    return View(view.storage, tuple(shape), view.subscripts)


@handles("memref.cast", "memref.memory_space_cast", "memref.assume_alignment")
def _cast(t: Translator, op: mlir.Operation) -> View:
    return _as_declared(t[op.operands[0]], op.result.type)


def _sliced(t: Translator, op: mlir.Operation) -> list[list[Index]]:
    """Offsets, sizes and strides."""
    names = ("static_offsets", "static_sizes", "static_strides")
    return [
        t.mixed(op.attributes[n], v) for n, v in zip(names, operand_groups(op)[1:], strict=True)
    ]


@handles("memref.subview")
def _subview(t: Translator, op: mlir.Operation) -> View:
    offsets, sizes, strides = _sliced(t, op)
    # It matters to no element which of several unit dimensions a rank reduction drops.
    kept: list[int] = []
    wanted = op.result.type.shape
    for axis, size in enumerate(op.attributes["static_sizes"]):
        if len(kept) < len(wanted) and (size != 1 or wanted[len(kept)] == 1):
            kept.append(axis)
    steps = dict(zip(kept, axes(len(kept)), strict=True))
    indices = [
        offset + steps.get(axis, ZERO) * strides[axis] for axis, offset in enumerate(offsets)
    ]
    return t[op.operands[0]].derive([sizes[axis] for axis in kept], indices)


def _groups(op: mlir.Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


@handles("memref.expand_shape")
def _expand(t: Translator, op: mlir.Operation) -> View:
    source, *dynamic = op.operands
    shape = t.mixed(op.attributes["static_output_shape"], dynamic)
    at = axes(len(shape))
    indices = [
        linearize([at[axis] for axis in group], row_major_strides([shape[axis] for axis in group]))
        for group in _groups(op)
    ]
    return t[source].derive(shape, indices)


@handles("memref.collapse_shape")
def _collapse(t: Translator, op: mlir.Operation) -> View:
    view = t[op.operands[0]]
    groups = [[view.shape[axis] for axis in group] for group in _groups(op)]
    indices = [
        index
        for axis, sizes in zip(axes(len(groups)), groups, strict=True)
        for index in delinearize(axis, sizes)
    ]
    shape = [t.bounded(math.prod(sizes, start=ONE)) for sizes in groups]
    return view.derive(shape, indices or [ZERO] * len(view.shape))


@handles("memref.transpose")
def _transpose(t: Translator, op: mlir.Operation) -> View:
    view, permutation = t[op.operands[0]], op.attributes["permutation"]
    order = [result.position for result in permutation.value.results]
    indices = [axes(len(order))[order.index(axis)] for axis in range(len(order))]
    return view.derive(apply_map(t, permutation, view.shape), indices)


def _restrided(view: View, offset: Index, shape: Sequence[Index], strides: Sequence[Index]) -> View:
    storage = view.storage
    if storage.strides is not None or storage.is_padded:
        raise CgraError(f"new strides for {storage.name}, which is not compact, are not supported")
    position = offset + linearize(axes(len(shape)), strides)
    return View.whole(storage).derive(shape, delinearize(position, storage.shape))


@handles("memref.reinterpret_cast")
def _reinterpret(t: Translator, op: mlir.Operation) -> View:
    (offset,), sizes, strides = _sliced(t, op)
    return _restrided(t[op.operands[0]], offset, sizes, strides)


@handles("memref.reshape")
def _reshape(t: Translator, op: mlir.Operation) -> View:
    view, given = t[op.operands[0]], op.result.type
    if not isinstance(given, mlir.MemRefType) or not given.has_static_shape:
        raise CgraError(f"'memref.reshape' needs a static result, not {given}")
    shape = [Index.of(size) for size in given.shape]
    position = linearize(axes(len(shape)), row_major_strides(shape))
    return view.derive(shape, delinearize(position, view.shape))


@handles("memref.extract_strided_metadata")
def _metadata(t: Translator, op: mlir.Operation) -> list[Value]:
    view = t[op.operands[0]]
    rank = len(view.shape)
    if view.storage.is_padded:
        raise CgraError(f"the strides of {view.storage.name}, whose size varies, are not supported")
    at = axes(rank)
    position, origin = view.offset_of(at), view.offset_of([ZERO] * rank)
    strides = [view.offset_of([ONE if a is axis else ZERO for a in at]) - origin for axis in at]
    if position != origin + linearize(at, strides):
        raise CgraError(f"the strides of this view of {view.storage.name} are not known")
    base = View(view.storage, (), (ZERO,) * len(view.storage.shape))
    return [base, *(t.value_of(index) for index in (origin, *view.shape, *strides))]
