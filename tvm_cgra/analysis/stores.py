"""Undoing what optimisers do to an accumulator's stores, which makes a sum look overwritten.

Scalar replacement turns `C += x; C += y` into `C = c + x; C = c + x + y`, or keeps a running sum in
a register and stores it in every step. HLS tools move the statements around a loop into its first
and last step.
"""

from __future__ import annotations

from tvm import ir, tirx

from tvm_cgra.analysis import effects, masks
from tvm_cgra.analysis.polynomial import Polynomial, subscripts
from tvm_cgra.analysis.terms import replaced
from tvm_cgra.ir.build import index, sequence, statements, when
from tvm_cgra.ir.visit import constant_of, find_all, same, substitute, uses

_REMEMBERED_STORES = 16


def restore_sums(stmt: tirx.Stmt) -> tirx.Stmt:
    """`stmt`, which holds only loads and stores, with its accumulators read and stored plainly."""

    def change(body: tirx.Stmt) -> tirx.Stmt:
        parts = [_peel(restore_sums(part)) for part in statements(body)]
        return masks.as_choice(sequence(_reread(_scalars_first(statements(sequence(parts))))))

    return effects.map_bodies(stmt, change)


def _is_scalar(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.BufferStore) and not stmt.indices


def _scalars_first(stmts: list[tirx.Stmt]) -> list[tirx.Stmt]:
    """Turn `C[i] = x + y; t = x + y` into `t = x + y; C[i] = t`."""
    for n in range(len(stmts) - 1):
        store, scalar = stmts[n : n + 2]
        if (
            isinstance(store, tirx.BufferStore)
            and isinstance(store.value, tirx.Add | tirx.Sub)
            and _is_scalar(scalar)
            and same(store.value, scalar.value)
            and not uses(store.value, [store.buffer])
            and not uses(store.indices, [scalar.buffer])
        ):
            stmts[n : n + 2] = scalar, effects.with_value(store, effects.element_of(scalar))
    return stmts


def _reread(stmts: list[tirx.Stmt]) -> list[tirx.Stmt]:
    """Load a sum from where it was just stored, instead of computing it again."""
    held: list[tirx.BufferStore] = []
    changed = []
    for stmt in stmts:
        new = stmt
        for earlier in reversed(held):
            new = _reading(earlier, new)
        changed.append(new)
        held = [x for x in held[-_REMEMBERED_STORES:] if not _spoils(stmt, x)]
        if isinstance(stmt, tirx.BufferStore) and not uses(
            [stmt.value, stmt.indices], [stmt.buffer]
        ):
            held.append(stmt)
    return changed


def _reading(earlier: tirx.BufferStore, stmt: tirx.Stmt) -> tirx.Stmt:
    """`stmt`, if it is one store, with the value of `earlier` loaded from its element."""
    if isinstance(stmt, tirx.IfThenElse):
        return effects.map_bodies(stmt, lambda body: _reading(earlier, body))
    if not isinstance(stmt, tirx.BufferStore):
        return stmt
    is_sum = isinstance(earlier.value, tirx.Add | tirx.Sub)
    if effects.same_element(stmt, earlier):
        worthwhile = is_sum or isinstance(earlier.value, ir.TensorLoad)
    else:
        worthwhile = is_sum and (_is_scalar(stmt) or _is_scalar(earlier))
    if not worthwhile or not effects.reads(earlier.value):
        return stmt
    return effects.with_value(
        stmt, replaced(stmt.value, earlier.value, effects.element_of(earlier))
    )


def _spoils(stmt: tirx.Stmt, earlier: tirx.BufferStore) -> bool:
    """Whether the element of `earlier` may differ from its value after `stmt`."""
    if uses([earlier.value, earlier.indices], effects.writes(stmt)):
        return True
    rivals = (x for x in find_all(stmt, tirx.BufferStore) if x.buffer == earlier.buffer)
    place = subscripts(earlier)
    return not all(
        any((a - b).constant for a, b in zip(subscripts(rival), place, strict=True))
        for rival in rivals
    )


def _peel(loop: tirx.Stmt) -> tirx.Stmt:
    """Move out of a loop what sets a scalar in its first step, or stores one in its last."""
    if not isinstance(loop, tirx.For) or uses(effects.header_of(loop), effects.writes(loop)):
        return loop
    var, body = loop.loop_var, statements(loop.body)
    first = Polynomial.of(loop.min)
    last = first + Polynomial.of(loop.extent) - Polynomial.of(1)
    before, after = [], []
    if len(body) > 1 and _runs_at(body[0], var, first) and _is_scalar(body[0].then_case):
        before.append(substitute(body.pop(0).then_case, {var: first.expr()}))
    if len(body) > 1 and _runs_at(body[-1], var, last) and any(map(_is_scalar, body)):
        after.append(substitute(body.pop().then_case, {var: last.expr()}))
    elif len(body) > 1 and _only_last_counts(body[-1], body[:-1], var):
        after.append(body.pop())
    if not before and not after:
        return loop
    extent = constant_of(loop.extent)
    runs = tirx.GT(loop.extent, index(0)) if extent is None else extent > 0
    kept = effects.with_bodies(loop, [sequence(body)])
    return sequence([*(when(runs, x) for x in before), kept, *(when(runs, x) for x in after)])


def _runs_at(stmt: tirx.Stmt, var: tirx.Var, step: Polynomial) -> bool:
    if not isinstance(stmt, tirx.IfThenElse) or stmt.else_case is not None:
        return False
    if not isinstance(stmt.condition, tirx.EQ):
        return False
    gap = Polynomial.of(stmt.condition.a) - Polynomial.of(stmt.condition.b)
    return step - Polynomial.of(var) in (gap, gap * -1)


def _only_last_counts(stmt: tirx.Stmt, others: list[tirx.Stmt], var: tirx.Var) -> bool:
    """Whether `stmt` copies a scalar to the same element in every step, where nothing reads it."""
    return (
        isinstance(stmt, tirx.BufferStore)
        and isinstance(stmt.value, ir.TensorLoad)
        and not stmt.value.indices
        and not uses(stmt.indices, [var, stmt.buffer, *effects.writes(others)])
        and not uses(others, [stmt.buffer])
    )
