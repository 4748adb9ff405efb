"""Marking a block in a schedule's trace, for a pass that later replaces its whole nest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm import s_tir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.linear import provably_equal
from tvm_cgra.ir.visit import constant_of, find_all, location_of, perfect_nest, rewrite

_NEST = (tirx.For, s_tir.SBlockRealize)


@dataclass(frozen=True)
class NestMark:
    """The annotation `key`, by which the primitive named `primitive` records its decision."""

    primitive: str
    key: str

    def put(self, sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV, value: Any) -> None:
        node = sch.get(block)
        if not any(node.same_as(_sole_block(nest)) for nest in find_all(sch.mod, _NEST)):
            raise self._rescheduled(node)
        sch.annotate(block, self.key, value)

    def replace_nests(
        self, func: tirx.PrimFunc, build: Callable[[s_tir.SBlock, Any], tirx.Stmt]
    ) -> tirx.PrimFunc:
        """`func` with `build(block, value)` in place of each marked block and its loops."""

        def replace(nest: tirx.Stmt) -> tirx.Stmt:
            block = _sole_block(nest)
            if block is None or self.key not in block.annotations:
                return nest
            return build(block, block.annotations[self.key])

        body = rewrite(func.body, _NEST, replace)
        for block in find_all(body, s_tir.SBlock):
            if self.key in block.annotations:
                raise self._rescheduled(block)
        return func.with_body(body, func.span)

    def _rescheduled(self, block: s_tir.SBlock) -> ScheduleError:
        return ScheduleError(
            f"{self.primitive}: block '{block.name_hint}' must be alone in a nest with one loop "
            "for each of its axes; do not split, fuse or share its loops",
            location_of(block),
        )


def _sole_block(nest: tirx.Stmt) -> s_tir.SBlock | None:
    """The block of a perfect nest whose loops are exactly that block's axes, in any order."""
    loops, realize = perfect_nest(nest)
    if not isinstance(realize, s_tir.SBlockRealize) or constant_of(realize.predicate) != 1:
        return None
    unused = {each.loop_var: each for each in loops if constant_of(each.extent) != 1}
    for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        if constant_of(axis.dom.extent) == 1:
            continue
        own = unused.pop(value, None)
        if own is None or not provably_equal(own.min, axis.dom.min):
            return None
        if not provably_equal(own.extent, axis.dom.extent):
            return None
    return None if unused else realize.block
