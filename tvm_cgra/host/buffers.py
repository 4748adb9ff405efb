"""Turning buffers into runs of memory: flat subscripts, and 4-bit elements packed in bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.scalars import apply, cast, literal, operator_of, type_of
from tvm_cgra.ir.blocks import with_body
from tvm_cgra.ir.visit import dtype_of, find_all, is_buffer


def flat_index(buffer: tirx.Var, indices: Sequence[ir.Expr]) -> ir.Expr:
    """How many elements from the start of its memory `buffer[indices]` lies."""
    layout = buffer.ty
    if layout.strides:
        terms = (index * stride for index, stride in zip(indices, layout.strides, strict=True))
        return sum(terms, layout.elem_offset)
    position = layout.elem_offset * 0
    for index, extent in zip(indices, layout.shape, strict=True):
        position = position * extent + index
    return position + layout.elem_offset


def flat_size(buffer: tirx.Var) -> ir.Expr:
    """How many elements the memory of `buffer` spans."""
    layout = buffer.ty
    if layout.strides:
        return flat_index(buffer, [extent - 1 for extent in layout.shape]) + 1
    return reduce(lambda a, b: a * b, layout.shape, literal("int32", 1)) + layout.elem_offset


def with_params(func: tirx.PrimFunc, params: Sequence[tirx.Var], body: tirx.Stmt) -> tirx.PrimFunc:
    return tirx.PrimFunc(params, body, func.ret_type, func.attrs, func.span)


class BufferRewriter:
    """Gives variables new declarations. Subclasses say which, and how accesses change."""

    def __init__(self) -> None:
        self._replacements: dict[tirx.Var, tirx.Var] = {}

    def redeclare(self, var: tirx.Var) -> tirx.Var:
        """The variable that takes the place of `var`, which may be `var` itself."""
        raise NotImplementedError

    def subscripts(self, buffer: tirx.Var, indices: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        return indices

    def rules(self) -> list[tuple[Any, Callable[[Any, Any], Any]]]:
        return [
            (tirx.Var, lambda var, _: self.replacement(var)),
            (ir.TensorLoad, self.load),
            (tirx.BufferStore, self.store),
        ]

    def replacement(self, var: tirx.Var) -> tirx.Var:
        if var not in self._replacements:
            self._replacements[var] = self.redeclare(var)
        return self._replacements[var]

    def load(self, load: ir.TensorLoad, mutator: Any) -> ir.Expr:
        indices = self.subscripts(load.source, [mutator.mutate(i) for i in load.indices])
        return tirx.BufferLoad(self.replacement(load.source), indices, load.span)

    def store(self, store: tirx.BufferStore, mutator: Any) -> tirx.Stmt:
        indices = self.subscripts(store.buffer, [mutator.mutate(i) for i in store.indices])
        value = mutator.mutate(store.value)
        return tirx.BufferStore(self.replacement(store.buffer), value, indices, store.span)

    @room_for_nesting()
    def __call__(self, func: tirx.PrimFunc) -> tirx.PrimFunc:
        params = [self.replacement(param) for param in func.params]
        return with_params(func, params, tvm_ffi.structural_mutate(func.body, self.rules()))


class HoistingRewriter(BufferRewriter):
    """A rewriter whose expressions may put statements ahead of the one that holds them."""

    def __init__(self) -> None:
        super().__init__()
        self.before: list[tirx.Stmt] = []

    def apart(self, rewrite: Callable[..., Any], *args: Any) -> tuple[list[tirx.Stmt], Any]:
        """What `rewrite(*args)` needs to run first, and what it returns."""
        outer, self.before = self.before, []
        result = rewrite(*args)
        before, self.before = self.before, outer
        return before, result


class _Packer(BufferRewriter):
    def redeclare(self, var: tirx.Var) -> tirx.Var:
        if not _is_packed(var):
            return var
        size = (flat_size(var) + 1) // 2
        return tirx.decl_buffer(
            [size], "uint8", var.name, scope=var.ty.storage_scope, span=var.span
        )

    def subscripts(self, buffer: tirx.Var, indices: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        return [flat_index(buffer, indices) // 2] if _is_packed(buffer) else indices

    def rules(self) -> list[tuple[Any, Callable[[Any, Any], Any]]]:
        return [*super().rules(), (ir.Call, self._call), (tirx.For, self._loop)]

    def load(self, load: ir.TensorLoad, mutator: Any) -> ir.Expr:
        byte = super().load(load, mutator)
        if not _is_packed(load.source):
            return byte
        shift = _shift(load.source, load.indices, mutator)
        return tirx.Cast(dtype_of(load), tirx.RShift(cast("uint32", byte), shift), load.span)

    def store(self, store: tirx.BufferStore, mutator: Any) -> tirx.Stmt:
        if not _is_packed(store.buffer):
            return super().store(store, mutator)
        byte = super().load(tirx.BufferLoad(store.buffer, store.indices), mutator)
        shift = _shift(store.buffer, store.indices, mutator)
        kept = tirx.BitwiseAnd(cast("uint32", byte), tirx.RShift(literal("uint32", 0xF0), shift))
        nibble = apply(tirx.BitwiseAnd, cast("uint32", mutator.mutate(store.value)), 0xF)
        merged = cast("uint8", tirx.BitwiseOr(kept, tirx.LShift(nibble, shift)))
        return tirx.BufferStore(byte.source, merged, byte.indices, store.span)

    def _call(self, call: ir.Call, mutator: Any) -> ir.Expr:
        if operator_of(call) == "address_of" and isinstance(call.args[0], ir.TensorLoad):
            return tirx.address_of(super().load(call.args[0], mutator))
        return mutator.default_mutate(call)

    def _loop(self, loop: tirx.For, mutator: Any) -> tirx.Stmt:
        # Neighbouring elements share a byte, so their stores must not happen at once.
        at_once = loop.kind in (tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED)
        if at_once and any(_is_packed(s.buffer) for s in find_all(loop, tirx.BufferStore)):
            loop = with_body(loop, loop.body, kind=tirx.ForKind.SERIAL)
        return mutator.default_mutate(loop)


def _is_packed(var: tirx.Var) -> bool:
    return is_buffer(var) and type_of(var).is_packed


def _shift(buffer: tirx.Var, indices: Sequence[ir.Expr], mutator: Any) -> ir.Expr:
    position = cast("uint32", flat_index(buffer, [mutator.mutate(index) for index in indices]))
    return apply(tirx.LShift, apply(tirx.BitwiseAnd, position, 1), 2)


def pack_sub_bytes(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func`, which has no blocks, with each buffer of 4-bit elements as a flat `uint8` buffer.

    Elements are numbered as their strides say, with no padding after a row. Element `2n` is the
    low half of byte `n`.
    """
    if not any(_is_packed(var) for var in {*func.params, *find_all(func.body, tirx.Var)}):
        return func
    return _Packer()(func)
