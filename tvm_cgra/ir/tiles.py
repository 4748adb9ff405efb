"""The part of a block's iteration space that the loops from some loop inward cover."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, s_tir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.build import index
from tvm_cgra.ir.linear import coefficient, provably_equal, simplify, smallest
from tvm_cgra.ir.visit import constant_of, find_all, perfect_nest, same, substitute, uses


@dataclass(frozen=True, eq=False)
class Span:
    """The values `start`, `start + 1`, ... that one block iterator takes inside a tile."""

    start: ir.Expr
    extent: ir.Expr
    """May be 0 or less in a tile past the edge."""
    full_extent: ir.Expr
    """The extent of a tile that the block's predicate does not cut."""


@dataclass(frozen=True, eq=False)
class Tile:
    loops: tuple[tirx.For, ...]
    realize: s_tir.SBlockRealize
    spans: dict[tirx.Var, Span]
    """By block iterator."""
    conditions: tuple[ir.Expr, ...]
    """The terms of the predicate that are the same throughout the tile."""


def read_tile(root: tirx.For) -> Tile:
    """The box that a perfect nest around one block visits, each point once."""
    loops, realize = perfect_nest(root)
    if not isinstance(realize, s_tir.SBlockRealize):
        raise _refuse(root, "it is not a perfect nest around one block")
    variables = [loop.loop_var for loop in loops]
    if any(uses([loop.min, loop.extent], variables) for loop in loops):
        raise _refuse(root, "its loops' bounds depend on each other")
    moving = [loop for loop in loops if constant_of(loop.extent) != 1]
    origin = {loop.loop_var: loop.min for loop in loops}
    limits = conjuncts(realize.predicate)
    conditions = tuple(term for term in limits if not uses(term, variables))
    limits = [term for term in limits if uses(term, variables)]

    spans = {}
    for axis, binding in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        own = [loop for loop in moving if uses(binding, [loop.loop_var])]
        full_extent = _dense_extent(binding, own)
        if full_extent is None:
            raise _refuse(root, f"{axis.var.name} does not take consecutive values in it")
        moving = [loop for loop in moving if loop not in own]
        start = simplify(substitute(binding, origin))
        room = [(term, _room(term, binding - start, variables)) for term in limits]
        limits = [term for term, left in room if left is None]
        extent = smallest(full_extent, *(left for _, left in room if left is not None))
        spans[axis.var] = Span(start, extent, full_extent)
    if moving:
        raise _refuse(root, f"loop {moving[0].loop_var.name} only repeats the block")
    if limits:
        raise _refuse(root, f"the predicate {limits[0]} does not bound a single axis")
    return Tile(tuple(loops), realize, spans, conditions)


def conjuncts(predicate: ir.Expr) -> list[ir.Expr]:
    if isinstance(predicate, tirx.And):
        return [*conjuncts(predicate.a), *conjuncts(predicate.b)]
    return [] if constant_of(predicate) == 1 else [predicate]


def reads_only_own_element(store: tirx.BufferStore, element: ir.TensorLoad) -> bool:
    """Whether `store` sets `element` without reading another element of its buffer."""
    loads = [load for load in find_all(store, ir.TensorLoad) if load.source.same_as(store.buffer)]
    accessed = [tirx.BufferLoad(store.buffer, store.indices), *loads]
    return all(same(access, element) for access in accessed)


def _refuse(root: tirx.For, reason: str) -> ScheduleError:
    return ScheduleError(f"the nest of loop {root.loop_var.name} is not a tile: {reason}")


def _dense_extent(binding: ir.Expr, loops: list[tirx.For]) -> ir.Expr | None:
    """How many values `binding` takes, if the loops are the digits of one mixed-radix number."""
    extent = index(1)
    weights = {loop: coefficient(binding, loop.loop_var) for loop in loops}
    while weights:
        digits = [
            loop
            for loop, weight in weights.items()
            if weight is not None and provably_equal(weight, extent)
        ]
        if not digits:
            return None
        extent = simplify(extent * digits[0].extent)
        del weights[digits[0]]
    return extent


def _room(term: ir.Expr, position: ir.Expr, variables: list[tirx.Var]) -> ir.Expr | None:
    """The bound that a term puts on `position`, if it says `position < bound`."""
    if not isinstance(term, tirx.LT):
        return None
    bound = simplify(term.b - term.a + position)
    return None if uses(bound, variables) else bound
