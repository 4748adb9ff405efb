"""Keeping a temporary somewhere else: in another buffer, or in an array of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm import ir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.effects import same_element
from tvm_cgra.analysis.plain import Temporaries
from tvm_cgra.ir.build import nothing, sequence, when
from tvm_cgra.ir.visit import dtype_of, find_all, rewrite, uses


def relocate(
    stmts: list[tirx.Stmt],
    buffer: tirx.Var,
    place: Callable[[Sequence[ir.Expr]], ir.TensorLoad],
    guard: Any,
) -> list[tirx.Stmt]:
    """`stmts` with each element of `buffer` kept at `place`, less the copies that this voids."""

    def load(node: ir.TensorLoad) -> ir.Expr:
        return place(node.indices) if node.source == buffer else node

    def move(stmt: tirx.Stmt) -> tirx.Stmt:
        if isinstance(stmt, tirx.SeqStmt):
            return sequence(map(move, stmt.seq))
        if not isinstance(stmt, tirx.BufferStore):
            return effects.map_bodies(stmt, move)
        element = load(effects.element_of(stmt))
        if isinstance(stmt.value, ir.TensorLoad) and same_element(stmt.value, element):
            return nothing()
        store = tirx.BufferStore(element.source, stmt.value, element.indices, stmt.span)
        return when(guard, store) if stmt.buffer == buffer else store

    return [move(rewrite(stmt, ir.TensorLoad, load)) for stmt in stmts]


def expand(
    temporaries: Temporaries, life: list[tirx.Stmt], buffer: tirx.Var, loops: tuple[tirx.For, ...]
) -> list[tirx.Stmt] | None:
    """Give a scalar one element for each iteration of the loops that it depends on."""
    own = [stmt for stmt in life[:-1] if uses(stmt, [buffer])]
    moving: tuple[tirx.For, ...] = ()
    for loop in reversed(loops):
        if uses([own, [inner.min for inner in moving]], [loop.loop_var]):
            moving = (loop, *moving)
    extents = [loop.extent for loop in moving]
    if buffer.ty.shape or not moving or not temporaries.known_on_entry(extents):
        return None
    if effects.reads([loop.min for loop in moving]):
        return None
    shape = [tirx.max(extent, 1) for extent in extents]
    array = temporaries.add(f"{buffer.name}_sum", shape, dtype_of(buffer))
    element = tirx.BufferLoad(array, [loop.loop_var - loop.min for loop in moving])
    is_read = buffer not in effects.writes(life[-1])
    # Loop fusion computes an operand anew for each use. The first time is enough.
    for loop in loops:
        if is_read and loop not in moving and _repeats(temporaries, own, buffer, loop):
            first = tirx.EQ(loop.loop_var, loop.min)
            life = [when(first, x) if uses(x, [buffer]) else x for x in life[:-1]] + life[-1:]
    return relocate(life, buffer, lambda _: element, True)


def _repeats(
    temporaries: Temporaries, stmts: list[tirx.Stmt], buffer: tirx.Var, loop: tirx.For
) -> bool:
    """Whether each step of `loop` runs `stmts`, to leave the same value in `buffer`."""
    inputs = effects.reads(stmts) - {buffer}
    bounds = [effects.header_of(inner) for inner in find_all(loop, tirx.For)]
    return (
        effects.writes(stmts) == {buffer}
        and not any(x in temporaries for x in inputs)
        and not uses(bounds, [loop.loop_var, *effects.writes(loop)])
        and not inputs & effects.writes(loop)
        and effects.is_movable(loop)
        and not find_all(loop, (tirx.IfThenElse, tirx.While))
    )
