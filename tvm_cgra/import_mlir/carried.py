"""Values that flow out of a region: a loop's iter_args and the results of a branch."""

from __future__ import annotations

from collections.abc import Sequence

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.index import Index
from tvm_cgra.import_mlir.program import Load
from tvm_cgra.import_mlir.scalar_type import element_type
from tvm_cgra.import_mlir.symbols import operations_in
from tvm_cgra.import_mlir.translator import Translator, Value
from tvm_cgra.import_mlir.vectors import (
    Vector,
    as_result,
    as_vector,
    held_in,
    is_last_use,
    materialize,
    temporary,
    writable_copy,
)
from tvm_cgra.import_mlir.views import View, copy


class Carried:
    """A place for each of `names`, updated in place.

    A memref must stay the same view, unless it stands for a tensor and so can be copied.
    """

    def __init__(self, t: Translator, names: Sequence[mlir.Value]) -> None:
        self._t = t
        self._names = list(names)
        self._slots: list[Vector | View | None] = [
            None if _is_memref(name) else temporary(t, name) for name in names
        ]
        self._copied: set[int] = set()

    def copying_tensors(self, op: mlir.Operation) -> Carried:
        """Give a buffer of its own to each former tensor of `op` that moves between buffers."""
        if self._t.location in self._t.module.tensor_flow:
            for position, result in enumerate(op.results):
                is_static = _is_memref(result) and result.type.has_static_shape
                if is_static and _origin(result, self._t.origins) == result:
                    self._slots[position] = self._buffer_for(result)
                    self._copied.add(position)
        return self

    def _buffer_for(self, value: mlir.Value) -> View:
        shape = [Index.of(size) for size in value.type.shape]
        return View.whole(self._t.storage("tensor", element_type(value.type), shape, "temporary"))

    def start(self, initial: Sequence[mlir.Value], op: mlir.Operation) -> Carried:
        """Assign the operands `initial` of `op`, taking over the places of those that die."""
        t, taken = self._t, set()
        for position, (name, operand) in enumerate(zip(self._names, initial, strict=True)):
            value = t[operand]
            if isinstance(value, Vector):
                self._slots[position] = writable_copy(t, operand, op, name)
            elif _is_accumulator(value) and value.storage not in taken and is_last_use(operand, op):
                taken.add(value.storage)
                self._slots[position] = held_in(t, value.storage, (), name)
        for position, (slot, operand) in enumerate(zip(self._slots, initial, strict=True)):
            if not isinstance(t[operand], Vector):
                self._assign(position, t[operand])
                if isinstance(slot, Vector) and slot.storage:
                    slot.storage.is_carried = True
        return self

    def read(self, names: Sequence[mlir.Value]) -> list[Value]:
        """The present values, for use as `names`."""
        return [
            as_result(held_in(self._t, slot.storage, slot.shape, name), name)
            if isinstance(slot, Vector) and slot.storage
            else slot
            for slot, name in zip(self._slots, names, strict=True)
        ]

    def write(self, values: Sequence[Value]) -> None:
        """Assign all values as if at once."""
        places = {slot.storage for slot in self._slots if slot is not None}
        changes = []
        for position, (slot, value) in enumerate(zip(self._slots, values, strict=True)):
            if isinstance(value, Vector) and isinstance(slot, Vector):
                if value.storage is slot.storage:
                    continue
                # `placement` protects scalars that read a place; vectors need a copy.
                if value.storage is None or value.storage in places:
                    value = materialize(self._t, self._names[position], value.at)
            elif position in self._copied and value.storage in places:
                moved, value = value, self._buffer_for(self._names[position])
                copy(self._t, moved, value)
            changes.append((position, value))
        for position, value in changes:
            self._assign(position, value)

    def _assign(self, position: int, value: Value) -> None:
        slot = self._slots[position]
        if isinstance(slot, Vector):
            slot.fill(self._t, as_vector(value).at)
        elif slot is None:
            self._slots[position] = value
        elif position in self._copied:
            copy(self._t, value, slot)
        elif slot != value:
            raise CgraError(
                "a memref that is one buffer or another, depending on the run, is not supported"
            )


def _is_memref(value: mlir.Value) -> bool:
    return isinstance(value.type, mlir.MemRefType | mlir.UnrankedMemRefType)


def _origin(value: mlir.Value, known: dict[mlir.Value, mlir.Value]) -> mlir.Value:
    """The memref that `value` is certain to be, seen through casts, loops and branches."""
    if value in known or not isinstance(value, mlir.OpResult):
        return known.get(value, value)
    op, position, origin = value.owner.operation, value.result_number, value
    if op.name == "memref.cast":
        origin = _origin(op.operands[0], known)
    elif op.name in ("scf.for", "scf.if"):
        blocks = [region.blocks[0] for region in op.regions]
        yielded = [_origin(operations_in(block)[-1].operands[position], known) for block in blocks]
        if op.name == "scf.if" and yielded[0] == yielded[1]:
            origin = yielded[0]
        elif op.name == "scf.for" and yielded[0] == blocks[0].arguments[position + 1]:
            origin = _origin(op.operands[position + 3], known)
    known[value] = origin
    return origin


def _is_accumulator(value: Value) -> bool:
    """Whether `value` reads the place of a carried scalar, which nothing can read by name."""
    return isinstance(value, Load) and value.storage.is_carried
