"""Allocating, reading and writing memrefs."""

from __future__ import annotations

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.constants import static_storage
from tvm_cgra.import_mlir.index import ONE, Index
from tvm_cgra.import_mlir.maps import apply_map
from tvm_cgra.import_mlir.ops.arith import binary
from tvm_cgra.import_mlir.ops.loops import ATOMIC_KINDS
from tvm_cgra.import_mlir.program import Node
from tvm_cgra.import_mlir.scalar_type import element_type
from tvm_cgra.import_mlir.sizes import room_for
from tvm_cgra.import_mlir.translator import Translator, handles, operand_groups
from tvm_cgra.import_mlir.views import View, copy, has_identity_layout


def _allocate(t: Translator, result: mlir.Value, shape: list[Index]) -> View:
    name, rooms = t.name_of(result, "temporary"), []
    for axis, size in enumerate(shape):
        room = room_for(size)
        if room is None:
            raise CgraError(
                f"dimension {axis} of this allocation depends on data; there is no heap, so it "
                "needs a bound that follows from the function's scalars and sizes"
            )
        rooms.append(room)
    scalar = element_type(result.type)
    if all(size == ONE for size in shape):
        return View(t.storage(name, scalar, (), "register"), tuple(shape), ())
    storage = t.storage(name, scalar, rooms, "temporary")
    storage.is_padded = rooms != shape
    return View.whole(storage, shape)


@handles("memref.alloc", "memref.alloca")
def _alloc(t: Translator, op: mlir.Operation) -> View:
    given = op.result.type
    if not has_identity_layout(given):
        raise CgraError(f"an allocation with the layout {given.layout} is not supported")
    return _allocate(t, op.result, t.mixed(given.shape, operand_groups(op)[0]))


@handles("bufferization.clone")
def _clone(t: Translator, op: mlir.Operation) -> View:
    source = t[op.operands[0]]
    clone = _allocate(t, op.result, list(source.shape))
    copy(t, source, clone)
    return clone


@handles("memref.get_global")
def _get_global(t: Translator, op: mlir.Operation) -> View:
    name = op.attributes["name"].value
    if name not in t.statics:
        attributes = t.module.symbols[name].attributes
        initial = attributes.get("initial_value")
        if not has_identity_layout(op.result.type):
            raise CgraError(f"a global with the layout {op.result.type.layout} is not supported")
        if initial is None and "constant" in attributes:
            raise CgraError(f"the constant @{name} has no value in this file")
        initial = None if isinstance(initial, mlir.UnitAttr) else initial
        t.statics[name] = static_storage(t, name, op.result.type, initial)
        t.statics[name].is_constant = "constant" in attributes
    return View.whole(t.statics[name])


@handles("memref.dealloc", "memref.prefetch", "affine.prefetch")
def _no_effect(t: Translator, op: mlir.Operation) -> None:
    return None


def addressed(t: Translator, op: mlir.Operation, position: int) -> tuple[View, list[Index]]:
    """The memref operand at `position`, and the subscripts that follow it."""
    memref, *rest = list(op.operands)[position:]
    if op.name.startswith("affine."):
        return t[memref], apply_map(t, op.attributes["map"], t.indices(rest))
    return t[memref], t.indices(rest[: memref.type.rank])


@handles("affine.load", "memref.load")
def _load(t: Translator, op: mlir.Operation) -> Node:
    view, indices = addressed(t, op, 0)
    return view.load(t, indices)


@handles("affine.store", "memref.store")
def _store(t: Translator, op: mlir.Operation) -> None:
    view, indices = addressed(t, op, 1)
    view.store(t, indices, t[op.operands[0]])


@handles("memref.atomic_rmw")
def _update(t: Translator, op: mlir.Operation) -> Node:
    view, indices = addressed(t, op, 1)
    kind, value = ATOMIC_KINDS.split()[op.attributes["kind"].value], t[op.operands[0]]
    old = view.load(t, indices)
    view.store(t, indices, value if kind == "assign" else binary(t, kind, old, value))
    return old


@handles("memref.copy")
def _copy(t: Translator, op: mlir.Operation) -> None:
    source, target = t.values(op.operands)
    if len(source.shape) != len(target.shape):
        raise CgraError(f"this copies rank {len(source.shape)} to rank {len(target.shape)}")
    copy(t, source, target)


@handles("memref.dim")
def _dim(t: Translator, op: mlir.Operation) -> Node:
    view, axis = t.values(op.operands)
    if axis.form.constant not in range(len(view.shape)):
        raise CgraError(f"'memref.dim' needs a constant dimension below {len(view.shape)}")
    return t.value_of(view.shape[axis.form.constant])


@handles("memref.rank")
def _rank(t: Translator, op: mlir.Operation) -> Node:
    return t.value_of(Index.of(len(t[op.operands[0]].shape)))
