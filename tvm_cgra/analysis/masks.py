"""Masked vectors: a copy with padding is no copy to a statement that is under the same mask."""

from __future__ import annotations

from tvm import ir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.effects import Sweep
from tvm_cgra.analysis.sets import choice_of
from tvm_cgra.ir.build import sequence, statements
from tvm_cgra.ir.tiles import conjuncts
from tvm_cgra.ir.visit import find_all, perfect_nest, rewrite, same, uses


def as_choice(stmt: tirx.Stmt) -> tirx.Stmt:
    """The body `v[i] = padding; if mask: v[i] = A[...]` as one store, and any other as it is."""
    match statements(stmt):
        case [tirx.BufferStore() as fill, tirx.IfThenElse(else_case=None) as branch] if (
            fill.indices
            and isinstance(copy := branch.then_case, tirx.BufferStore)
            and isinstance(copy.value, ir.TensorLoad)
            and effects.same_element(fill, copy)
            and not uses([branch.condition, copy.value, copy.indices], [copy.buffer])
        ):
            value = tirx.if_then_else(branch.condition, copy.value, fill.value)
            return effects.with_value(copy, value)
    return stmt


def is_masked(sweep: Sweep) -> bool:
    choice = choice_of(sweep.store.value)
    return choice is not None and uses(choice[0], [loop.loop_var for loop in sweep.loops])


def read_unmasked(copy: Sweep, users: list[tirx.Stmt]) -> list[tirx.Stmt] | None:
    """`users` reading what `copy` read, if they skip all of its padding."""
    choice, buffer = choice_of(copy.store.value), copy.store.buffer
    assert choice is not None
    mask, source, _ = choice

    def under(stmt: tirx.Stmt, known: list[ir.Expr]) -> tirx.Stmt:
        def read(load: ir.TensorLoad) -> ir.Expr:
            if load.source != buffer:
                return load
            needed, value = (copy.at(x, copy.store, load.indices) for x in (mask, source))
            is_active = all(any(same(x, fact) for fact in known) for x in conjuncts(needed))
            return value if is_active else load

        if isinstance(stmt, tirx.BufferStore):
            return rewrite(stmt, ir.TensorLoad, read)
        if isinstance(stmt, tirx.IfThenElse) and stmt.else_case is None:
            facts = [x for x in conjuncts(stmt.condition) if not uses(x, effects.writes(stmt))]
            known = known + facts
        return effects.map_bodies(stmt, lambda x: sequence(under(y, known) for y in statements(x)))

    changed = [under(user, []) for user in users]
    inputs = effects.reads([mask, source])
    if uses(changed, [buffer]) or inputs & effects.writes(changed[:-1]):
        return None
    overwritten = inputs & effects.writes(changed[-1:])
    if overwritten and (uses(mask, overwritten) or not _updates_in_place(changed[-1])):
        return None
    return changed


def _updates_in_place(stmt: tirx.Stmt) -> bool:
    """Whether each step of a masked nest has an element of its own, and reads no other's."""
    loops, body = perfect_nest(stmt)
    if not isinstance(body, tirx.IfThenElse) or body.else_case is not None:
        return False
    store = body.then_case
    for loop in reversed(loops):
        store = effects.with_bodies(loop, [store])
    sweep = Sweep.of(store)
    if sweep is None or find_all(sweep.store.indices, ir.TensorLoad):
        return False
    accesses = effects.accesses_to(body, sweep.store.buffer)
    return sweep.stores_apart and all(effects.same_element(x, sweep.store) for x in accesses)
