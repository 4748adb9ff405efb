"""Moving vectors to and from memory, under masks and past the edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.index import ZERO, Index
from tvm_cgra.import_mlir.integers import all_of, normalize
from tvm_cgra.import_mlir.ops.memory import addressed
from tvm_cgra.import_mlir.program import Constant, Load, Node, Original
from tvm_cgra.import_mlir.symbols import operations_in
from tvm_cgra.import_mlir.translator import Translator, Value, handles, operand_groups
from tvm_cgra.import_mlir.vectors import (
    Vector,
    as_vector,
    shape_of,
    temporary,
    without_units,
)
from tvm_cgra.import_mlir.views import View

_MASKABLE = (
    "vector.transfer_read",
    "vector.transfer_write",
    "vector.contract",
    "vector.multi_reduction",
)


@dataclass(frozen=True)
class _Window:
    """Where the elements of a vector lie in a memref."""

    view: View
    origin: list[Index]
    axes: Sequence[int | None]
    """The memref's axis for each of the vector's, or None where the vector repeats."""
    clipped: Sequence[int] = ()
    """The memref's axes along which the window may pass the edge."""
    mask: Callable[[Sequence[Index]], Node] | None = None

    def locate(self, at: Sequence[Index]) -> list[Index]:
        steps = dict(zip(self.axes, at, strict=True))
        return [start + steps.get(axis, ZERO) for axis, start in enumerate(self.origin)]

    def is_active(self, t: Translator, at: Sequence[Index]) -> Node:
        indices = self.locate(at)
        inside = [t.compare("lt", indices[axis], self.view.shape[axis]) for axis in self.clipped]
        return all_of(t, [*inside, self.mask(at)] if self.mask else inside)


def _read(t: Translator, result: mlir.Value, window: _Window, padding: Vector | None) -> Vector:
    vector, copied, view = temporary(t, result), t.now(), window.view
    with t.each_element(vector.shape) as at:
        active = window.is_active(t, at)
        is_full = isinstance(active, Constant) and bool(active.value)
        if padding and not is_full:
            vector.assign(t, at, padding.at(at))
        t.when(active, lambda: vector.assign(t, at, view.load(t, window.locate(at))))
    storage = vector.storage
    if not is_full or storage is None or storage.type != view.storage.type:
        return vector

    def element(at: Sequence[Index]) -> Node:
        original = Original(view.storage, view.locate(window.locate(at)), copied)
        return normalize(t, t.define(Load(storage, without_units(at, vector.shape), original)))

    return replace(vector, at=element)


def _write(t: Translator, value: mlir.Value, window: _Window) -> None:
    # A recipe that reads this very memory sees these stores, and so reads its own copy instead.
    vector = t[value]
    with t.each_element(vector.shape) as at:
        t.when(
            window.is_active(t, at), lambda: window.view.store(t, window.locate(at), vector.at(at))
        )


def _transfer_window(
    t: Translator, op: mlir.Operation, position: int, masks: list[mlir.Value]
) -> _Window:
    axes = [
        result.position if isinstance(result, mlir.AffineDimExpr) else None
        for result in op.attributes["permutation_map"].value.results
    ]
    flags = zip(axes, op.attributes["in_bounds"], strict=True)
    clipped = [axis for axis, in_bounds in flags if axis is not None and not in_bounds.value]

    given: Value = t[masks[0]] if masks else t.masks.get(op)

    def mask(at: Sequence[Index]) -> Node:
        """A mask's dimensions are in the memref's order, without those that repeat."""
        steps = {axis: index for axis, index in zip(axes, at, strict=True) if axis is not None}
        return given.at([steps[axis] for axis in sorted(steps)] or [ZERO])

    return _Window(*addressed(t, op, position), axes, clipped, mask if given else None)


def _innermost_window(
    t: Translator, op: mlir.Operation, position: int, vector: mlir.Value, mask: Vector | None = None
) -> _Window:
    view, origin = addressed(t, op, position)
    axes = range(len(origin) - len(shape_of(vector.type)), len(origin))
    return _Window(view, origin, axes, mask=mask.at if mask else None)


@handles("vector.mask")
def _masked(t: Translator, op: mlir.Operation) -> list[Value]:
    *inside, _ = operations_in(op.regions[0].blocks[0])
    if len(op.operands) > 1 or any(inner.name not in _MASKABLE for inner in inside):
        raise CgraError(f"'vector.mask' takes no pass-through, and only {', '.join(_MASKABLE)}")
    t.masks.update(dict.fromkeys(inside, t[op.operands[0]]))
    return t.run_region(op.regions[0])


@handles("vector.transfer_read")
def _transfer_read(t: Translator, op: mlir.Operation) -> Vector:
    _, _, (padding,), masks = operand_groups(op)
    return _read(t, op.result, _transfer_window(t, op, 0, masks), as_vector(t[padding]))


@handles("vector.transfer_write")
def _transfer_write(t: Translator, op: mlir.Operation) -> None:
    _write(t, op.operands[0], _transfer_window(t, op, 1, operand_groups(op)[3]))


@handles("vector.load", "affine.vector_load")
def _load(t: Translator, op: mlir.Operation) -> Vector:
    return _read(t, op.result, _innermost_window(t, op, 0, op.result), None)


@handles("vector.store", "affine.vector_store")
def _store(t: Translator, op: mlir.Operation) -> None:
    _write(t, op.operands[0], _innermost_window(t, op, 1, op.operands[0]))


@handles("vector.maskedload")
def _masked_load(t: Translator, op: mlir.Operation) -> Vector:
    mask, padding = t.values(list(op.operands)[-2:])
    return _read(t, op.result, _innermost_window(t, op, 0, op.result, mask), padding)


@handles("vector.maskedstore")
def _masked_store(t: Translator, op: mlir.Operation) -> None:
    mask, value = list(op.operands)[-2:]
    _write(t, value, _innermost_window(t, op, 0, value, t[mask]))
