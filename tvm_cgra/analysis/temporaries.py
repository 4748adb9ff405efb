"""Removing the temporaries that hide a product: copies of operands, and accumulators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, tirx

from tvm_cgra.analysis import effects, masks
from tvm_cgra.analysis.effects import Access, Buffers, Sweep, accesses_to, same_element
from tvm_cgra.analysis.plain import Temporaries
from tvm_cgra.analysis.polynomial import Polynomial, subscripts
from tvm_cgra.analysis.relocation import expand, relocate
from tvm_cgra.analysis.terms import (
    added_by,
    inner_sums,
    is_zero,
    linear_in,
    replaced,
    sum_of,
    terms_of,
)
from tvm_cgra.ir.build import sequence, statements
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, rewrite, uses

_MAX_NODES = 400
"""Of a value copied into its uses, so that chains of temporaries cannot grow without bound."""
_MAX_OUTER_NODES = 16

_Loops = tuple[tirx.For, ...]
_Rule = Callable[[list[tirx.Stmt], tirx.Var, _Loops], list[tirx.Stmt] | None]
"""Rewrites the life of a temporary, from the statement that defines it to its last use."""


@dataclass(frozen=True, eq=False)
class _Drain:
    """A statement that stores a function of each element of a temporary in another buffer."""

    sweep: Sweep
    source: ir.TensorLoad
    guard: Any

    def destination(self, indices: Sequence[ir.Expr]) -> ir.TensorLoad:
        return self.sweep.at(effects.element_of(self.sweep.store), self.source, indices)


class Rewriter:
    """Rewrites that keep a statement's meaning wherever all of `nonzero` are not zero."""

    def __init__(self, temporaries: Temporaries, may_assume: bool = False) -> None:
        self._temporaries = temporaries
        self._may_assume = may_assume
        self._shadows: dict[tuple[tirx.Var, str], list[tirx.Var]] = {}
        self.nonzero: dict[Polynomial, None] = {}

    def forward_outside_loops(self, body: tirx.Stmt, live_out: Buffers) -> tirx.Stmt:
        """Read through the cheap scalars and the copies that `body` makes at its top level."""

        def rule(life: list[tirx.Stmt], buffer: tirx.Var, loops: _Loops) -> list[tirx.Stmt] | None:
            sweep = Sweep.of(life[0])
            return self._forward(life, buffer, loops) if sweep and _is_cheap(sweep) else None

        return self._apply(rule, statements(body), live_out, ())

    def forward(self, stmt: tirx.Stmt, live_out: Buffers) -> tirx.Stmt:
        """Replace temporaries that are assigned once by their values."""
        return self._descend(self._forward, stmt, live_out, ())

    def promote(self, stmt: tirx.Stmt, live_out: Buffers) -> tirx.Stmt:
        """Accumulate in the elements where the sums end up, or failing that in an array."""
        return self._descend(self._promote, stmt, live_out, ())

    def _descend(self, rule: _Rule, stmt: tirx.Stmt, live_out: Buffers, loops: _Loops) -> tirx.Stmt:
        if not any(buffer in self._temporaries for buffer in effects.writes(stmt)):
            return stmt
        live = effects.live_after_body(stmt, live_out)
        loops = (*loops, stmt) if isinstance(stmt, tirx.For) else loops

        def change(body: tirx.Stmt) -> tirx.Stmt:
            stmts = statements(body)
            pairs = zip(stmts, effects.live_after_each(stmts, live), strict=True)
            inner = sequence(self._descend(rule, part, after, loops) for part, after in pairs)
            return self._apply(rule, statements(inner), live, loops)

        return effects.map_bodies(stmt, change)

    def _apply(
        self, rule: _Rule, stmts: list[tirx.Stmt], live: Buffers, loops: _Loops
    ) -> tirx.Stmt:
        mentions = [_mentioned(stmt) for stmt in stmts]
        start = 0
        while start < len(stmts):
            buffer = effects.defined_by(stmts[start])
            changed = None
            if buffer is not None and buffer in self._temporaries:
                stop = _end_of_life(stmts, mentions, start, buffer, live)
                life = stmts[start:stop] if stop else []
                if life and all(map(effects.is_movable, life)):
                    changed = rule(life, buffer, loops)
            if changed is None:
                start += 1
            else:
                stmts[start:stop] = changed = statements(sequence(changed))
                mentions[start:stop] = map(_mentioned, changed)
        return sequence(stmts)

    def _apart(self, left: Access, right: Access, changing: Buffers) -> bool:
        """Whether two accesses to one buffer differ, while only `changing` are written."""
        if uses([left.indices, right.indices], changing):
            return False
        places = subscripts(left)
        gaps = [one - other for one, other in zip(places, subscripts(right), strict=True)]
        if any(gap.constant for gap in gaps):
            return True
        for gap, place in zip(gaps, places, strict=True):
            strides = {atom for monomial, _ in place if len(monomial) > 1 for atom in monomial}
            by_strides = gap and strides.issuperset(gap.atoms)
            if self._may_assume and by_strides and self._temporaries.known_on_entry(gap.expr()):
                self.nonzero[gap] = None
                return True
        return False

    def _avoids(self, others: Sequence[Access], element: Access, changing: Buffers) -> bool:
        buffer = effects.buffer_of(element)
        rivals = (other for other in others if effects.buffer_of(other).same_as(buffer))
        return all(self._apart(rival, element, changing) for rival in rivals)

    def _keeps(self, stmts: Any, value: Any, changing: Buffers) -> bool:
        """Whether `value` is the same after `stmts` as before."""
        stores = find_all(stmts, tirx.BufferStore)
        return all(self._avoids(stores, load, changing) for load in find_all(value, ir.TensorLoad))

    def _forward(
        self, life: list[tirx.Stmt], buffer: tirx.Var, _: _Loops
    ) -> list[tirx.Stmt] | None:
        sweep = Sweep.of(life[0])
        if sweep is None or len(find_all(sweep.store.value, ir.Expr)) > _MAX_NODES:
            return None
        if masks.is_masked(sweep):
            return masks.read_unmasked(sweep, life[1:])
        # A scalar that is updated in a straight line is assigned anew there.
        stop = next((n for n in range(1, len(life)) if buffer in effects.writes(life[n])), None)
        if stop is not None and (sweep.loops or not isinstance(life[stop], tirx.BufferStore)):
            return None
        users, rest = (life[1:], []) if stop is None else (life[1 : stop + 1], life[stop + 1 :])
        value = sweep.store.value
        if not self._reaches(value, buffer, users, effects.writes(users)):
            return None

        def read(load: ir.TensorLoad) -> ir.Expr:
            return sweep.at(value, sweep.store, load.indices) if load.source == buffer else load

        return [*(rewrite(user, ir.TensorLoad, read) for user in users), *rest]

    def _reaches(
        self, value: ir.Expr, buffer: tirx.Var, stmts: list[tirx.Stmt], changing: Buffers
    ) -> bool:
        """Whether `value` is unchanged wherever `stmts` read `buffer`."""
        readers = [n for n, stmt in enumerate(stmts) if buffer in effects.reads(stmt)]
        if not readers:
            return True
        last = stmts[readers[-1]]
        if not self._keeps(stmts[: readers[-1]], value, changing):
            return False
        if isinstance(last, tirx.IfThenElse):
            bodies = map(statements, effects.bodies_of(last))
            return all(self._reaches(value, buffer, body, changing) for body in bodies)
        return isinstance(last, tirx.BufferStore) or self._keeps(last, value, changing)

    def _promote(
        self, life: list[tirx.Stmt], buffer: tirx.Var, loops: _Loops
    ) -> list[tirx.Stmt] | None:
        life = _with_last_terms(life, buffer)
        drain = _drain_of(life, buffer)
        is_operand = (
            drain is not None and _is_operand(drain, loops) and _sums_products(life, buffer)
        )
        if is_operand and (moved := expand(self._temporaries, life, buffer, loops)):
            return moved
        if drain is not None:
            target = drain.sweep.store.buffer
            moved = self._rename(life, buffer, drain, target) or self._merge(life, buffer, drain)
            if moved:
                return moved
        if not _sums_products(life, buffer):
            return None
        if drain is None or not target.ty.shape:
            return expand(self._temporaries, life, buffer, loops)
        shadows = self._shadows.setdefault((target, dtype_of(buffer)), [])
        for shadow in shadows:
            if moved := self._rename(life, buffer, drain, shadow):
                return moved
        if not self._temporaries.known_on_entry(target.ty.shape):
            return None
        shadow = self._temporaries.add(f"{target.name}_sum", target.ty.shape, dtype_of(buffer))
        shadows.append(shadow)
        return self._rename(life, buffer, drain, shadow)

    def _rename(
        self, life: list[tirx.Stmt], buffer: tirx.Var, drain: _Drain, target: tirx.Var
    ) -> list[tirx.Stmt] | None:
        """Keep the temporary in `target`, at the subscripts that it drains to."""
        if dtype_of(target) != dtype_of(buffer):
            return None

        def place(indices: Sequence[ir.Expr]) -> ir.TensorLoad:
            return tirx.BufferLoad(target, drain.destination(indices).indices)

        rivals = accesses_to([life[1:-1], drain.sweep.store.value], target)
        if buffer.ty.shape:  # A later iteration may not read what an earlier one has replaced.
            for store in find_all(life[0], tirx.BufferStore):
                own = place(store.indices)
                rivals += [x for x in accesses_to(store, target) if not same_element(x, own)]
            rivals += accesses_to(_conditions(life[0]), target)
        if not self._avoids(rivals, place(_anywhere(buffer)), effects.writes(life)):
            return None
        return relocate(life, buffer, place, drain.guard)

    def _merge(
        self, life: list[tirx.Stmt], buffer: tirx.Var, drain: _Drain
    ) -> list[tirx.Stmt] | None:
        """Turn `t = x; t += y; C = alpha*t + rest` into `C = alpha*x + rest; C += alpha*y`."""
        final, start = drain.sweep.store, Sweep.of(life[0])
        linear = linear_in(final.value, drain.source)
        if linear is None or start is None or not _only_adds(life[1:-1], buffer):
            return None
        scale, rest = linear
        if uses(scale.factors, [final.buffer, *(loop.loop_var for loop in drain.sweep.loops)]):
            return None
        before, between = [], life[1:-1]
        while between and is_zero(start.store.value) and not uses(between[0], [buffer]):
            before.append(between.pop(0))
        own = [term for term in rest if term.is_element(final)]
        rivals = [x for x in accesses_to(final.value, final.buffer) if not same_element(x, final)]
        rivals += accesses_to(life[0], final.buffer) if buffer.ty.shape else []
        moved = [term.factors for term in (scale, *rest)]
        if len(own) == len(rest) == 1 and _only_adds(between, final.buffer):
            moved = [scale.factors]  # Sums into one element commute.
        else:
            rivals += accesses_to(between, final.buffer)
        changing = effects.writes(life)
        anywhere = drain.destination(_anywhere(buffer))
        if not self._avoids(rivals, anywhere, changing) or not self._keeps(
            between, moved, changing
        ):
            return None

        def scaled(store: tirx.BufferStore) -> tirx.Stmt:
            if store.buffer != buffer:
                return store
            added = added_by(store)
            if added is None:
                base = terms_of(drain.sweep.at(sum_of(rest, dtype), drain.source, store.indices))
                added = terms_of(store.value)
            else:
                base = terms_of(effects.element_of(store))
            value = sum_of([*base, *map(scale.times, added)], dtype)
            return effects.with_value(store, value)

        dtype = dtype_of(buffer)
        stmts = [rewrite(stmt, tirx.BufferStore, scaled) for stmt in (life[0], *between)]
        return before + relocate(stmts, buffer, drain.destination, drain.guard)


def _mentioned(stmt: tirx.Stmt) -> Buffers:
    return frozenset(find_all(stmt, tirx.Var))


def _end_of_life(
    stmts: list[tirx.Stmt], mentions: list[Buffers], start: int, buffer: tirx.Var, live: Buffers
) -> int | None:
    """The position after the last use of what `stmts[start]` defines, if it is among `stmts`."""
    stop = start + 1
    for position in range(stop, len(stmts)):
        if buffer in mentions[position]:
            if effects.defined_by(stmts[position]) in {buffer}:
                return stop
            stop = position + 1
    return None if buffer in live else stop


def _is_cheap(sweep: Sweep) -> bool:
    """Whether a value costs no more than reading it would: a small scalar, or a plain copy."""
    value = sweep.store.value
    if not sweep.loops:
        return len(find_all(value, ir.Expr)) <= _MAX_OUTER_NODES and not find_all(value, ir.Call)
    while isinstance(value, tirx.Cast):
        value = value.value
    if not isinstance(value, ir.TensorLoad):
        return False
    return all(isinstance(x.expr, tirx.Var) for place in subscripts(value) for x in place.atoms)


def _conditions(stmt: tirx.Stmt) -> list[ir.Expr]:
    return [branch.condition for branch in find_all(stmt, tirx.IfThenElse)]


def _anywhere(buffer: tirx.Var) -> list[ir.Expr]:
    """Subscripts that stand for any element."""
    sizes = buffer.ty.shape
    return [tirx.const(0) if constant_of(size) == 1 else tirx.Var("any", "int32") for size in sizes]


def _with_last_terms(life: list[tirx.Stmt], buffer: tirx.Var) -> list[tirx.Stmt]:
    """Turn a final `C = f(t + x*y)`, the rest of an unrolled sum, into `t += x*y; C = f(t)`."""
    last = life[-1]
    if buffer.ty.shape or not isinstance(last, tirx.BufferStore) or last.buffer == buffer:
        return life
    for total in inner_sums(last.value):
        if dtype_of(total) != dtype_of(buffer):
            continue
        update = tirx.BufferStore(buffer, total, [], last.span)
        added = added_by(update)
        rest = replaced(last.value, total, tirx.Var("total", dtype_of(total)))
        is_tail = added and effects.reads(update) <= effects.reads(life[1:-1])
        if is_tail and not uses([rest, last.indices], [buffer]):
            final = replaced(last.value, total, effects.element_of(update))
            return [*life[:-1], update, effects.with_value(last, final)]
    return life


def _drain_of(life: list[tirx.Stmt], buffer: tirx.Var) -> _Drain | None:
    last, guard = life[-1], True
    if isinstance(last, tirx.IfThenElse) and last.else_case is None:
        # The guard will skip the stores to the temporary, so nothing else may need them.
        last, guard = last.then_case, last.condition
        if uses(guard, effects.writes(life)) or not _only_adds(life[1:-1], buffer):
            return None
    sweep = Sweep.of(last)
    if sweep is None or sweep.store.buffer == buffer:
        return None
    loads = accesses_to(sweep.store.value, buffer)
    if not loads or not all(same_element(load, loads[0]) for load in loads):
        return None
    steady = not uses(sweep.store.indices, effects.writes(life))
    if not steady or not sweep.covers(loads[0]) or not sweep.stores_apart:
        return None
    return _Drain(sweep, loads[0], guard)


def _is_operand(drain: _Drain, loops: _Loops) -> bool:
    """Whether the drain is a further product, which sums the temporary times something else."""
    store = drain.sweep.store
    depths = [loop for loop in loops if not uses(store.indices, [loop.loop_var])]
    changing = {*(loop.loop_var for loop in depths), *effects.writes(depths)} - {
        drain.source.source
    }
    terms = (term for term in added_by(store) or [] if uses(term.factors, [drain.source.source]))
    return any(uses(term.factors, changing) for term in terms)


def _only_adds(stmts: list[tirx.Stmt], buffer: tirx.Var) -> bool:
    """Whether every access to `buffer` belongs to a `buffer[...] += ...`."""
    accesses = accesses_to(stmts, buffer)
    stores = [access for access in accesses if isinstance(access, tirx.BufferStore)]
    return len(accesses) == 2 * len(stores) and all(added_by(x) is not None for x in stores)


def _sums_products(life: list[tirx.Stmt], buffer: tirx.Var) -> bool:
    inner = [stmt for stmt in life if not isinstance(stmt, tirx.BufferStore)]
    stores = [x for x in accesses_to(inner, buffer) if isinstance(x, tirx.BufferStore)]
    return any(len(term.factors) > 1 for store in stores for term in added_by(store) or [])
