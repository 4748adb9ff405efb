"""Cutting statements into pieces, by giving each product and map loops of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tvm import ir, tirx

from tvm_cgra.analysis import effects, updates
from tvm_cgra.analysis.boxes import Unproven
from tvm_cgra.analysis.dependences import Family, ordered_components
from tvm_cgra.analysis.effects import Buffers
from tvm_cgra.analysis.families import Surroundings, families_of, recognise
from tvm_cgra.analysis.folding import fold
from tvm_cgra.analysis.nest import Nest, Statement, depth_of
from tvm_cgra.analysis.pieces import (
    Control,
    Elementwise,
    Host,
    Miss,
    Piece,
    Product,
    Versioned,
    holds,
    leaves,
)
from tvm_cgra.analysis.sets import NotAffine, isl
from tvm_cgra.analysis.stores import restore_sums
from tvm_cgra.analysis.temporaries import Rewriter
from tvm_cgra.ir.build import counted, index, sequence, statements
from tvm_cgra.ir.visit import find_all, location_of, uses

_MAX_DEPTH = 16
_MAX_STORES = 1024
_MAX_FAMILIES = 64
_MAX_NEIGHBOURS = 16

_Reasons = dict[tirx.BufferStore, str]


def cut(body: tirx.Stmt, live_out: Buffers, around: Surroundings) -> list[Piece]:
    """The pieces that do what `body` does."""
    stmts = statements(body)
    pieces = []
    pairs = zip(stmts, effects.live_after_each(stmts, live_out), strict=True)
    for _, group in groupby(pairs, lambda pair: _arrays_written(pair[0])):
        run = list(group)
        apart = [piece for stmt, live in run for piece in _cut_statement(stmt, live, around)]
        pieces += _cut_together([stmt for stmt, _ in run], run[-1][1], around, apart) or apart
    return fold(pieces, live_out, around.temporaries)


def _arrays_written(stmt: tirx.Stmt) -> Buffers:
    return frozenset(buffer for buffer in effects.writes(stmt) if buffer.ty.shape)


def _cut_statement(stmt: tirx.Stmt, live: Buffers, around: Surroundings) -> list[Piece]:
    if not isinstance(stmt, tirx.For):
        return _cut_inside(stmt, live, around)
    return (_cut_loop if around.host_loops else _cut_outermost)(stmt, live, around)


def _cut_together(
    stmts: list[tirx.Stmt], live: Buffers, around: Surroundings, apart: list[Piece]
) -> list[Piece]:
    """Neighbours, such as a blocked loop and its remainder, as one nest, if that joins pieces."""

    def count(pieces: list[Piece]) -> int:
        return len(list(leaves(pieces)))

    if not 1 < len(stmts) <= _MAX_NEIGHBOURS or not holds(apart, (Product, Elementwise)):
        return []
    if not all(map(effects.is_movable, stmts)):
        return []
    once = counted(tirx.Var("once", "int32"), 1, sequence(stmts))
    together = _cut_statement(once, live, replace(around, may_descend=False))
    return together if not holds(together, Host) and count(together) < count(apart) else []


def _cut_outermost(loop: tirx.For, live: Buffers, around: Surroundings) -> list[Piece]:
    """Try the loop without its temporaries. Keep no rewrite that brings nothing."""

    def attempt(stmt: tirx.Stmt) -> list[Piece]:
        split = updates.split_sums(stmt, _loop_variables(stmt))
        return [piece for part in statements(split) for piece in _cut_loop(part, live, around)]

    rewriter = Rewriter(around.temporaries, may_assume=True)
    restored = restore_sums(loop) if effects.is_movable(loop) else loop
    promoted = rewriter.promote(rewriter.forward(restored, live), live)
    pieces = attempt(promoted)
    if not holds(pieces, Product) and (anchored := updates.with_tables_moving(promoted)):
        found = attempt(anchored)
        pieces = found if holds(found, Product) and not holds(found, Host) else pieces
    if holds(pieces, Product):
        nonzero = [tirx.NE(gap.expr(), index(0)) for gap in rewriter.nonzero]
        return _versioned(nonzero, pieces, loop)
    misses = _misses_in(pieces)
    if not promoted.same_as(loop):
        pieces = attempt(Rewriter(around.temporaries).forward(loop, live))
    if misses or not holds(pieces, (Product, Elementwise)):
        return pieces if holds(pieces, Product) else [Host(loop, misses)]
    return pieces


def _cut_loop(loop: tirx.For, live: Buffers, around: Surroundings) -> list[Piece]:
    if not effects.is_movable(loop):
        return _keep_loop(
            loop, live, around, {}, "it shares its loops with a call or an allocation"
        )
    if depth_of(loop) <= _MAX_DEPTH and len(find_all(loop, tirx.BufferStore)) <= _MAX_STORES:
        try:
            return _distribute(Nest(loop), live, around)
        except (isl().Error, NotAffine):
            pass
    return _keep_loop(loop, live, around, {}, "its nest is too large or irregular to analyse")


def _distribute(nest: Nest, live: Buffers, around: Surroundings) -> list[Piece]:
    families = families_of(nest)
    if len(families) > _MAX_FAMILIES:
        raise NotAffine
    reasons: _Reasons = {}
    parts: list[list[Statement] | Piece] = []
    for group in ordered_components(nest, families):
        if len(group) > 1:
            reasons.update((x.stmt, _entangled(x, group)) for family in group for x in family)
        elif found := _recognise_any(nest, group[0], around, reasons):
            parts += found
            continue
        if not parts or not isinstance(parts[-1], list):
            parts.append([])
        assert isinstance(parts[-1], list)
        parts[-1] += [statement for family in group for statement in family]
    # What one part leaves in a temporary, another may now read after the whole loop.
    live = live | effects.reads(nest.loop) if len(parts) > 1 else live
    pieces = []
    for part in parts:
        if isinstance(part, Piece):
            pieces.append(part)
        else:
            reason = "its bounds or conditions are not affine"
            pieces += _keep_loop(nest.keeping(part), live, around, reasons, reason)
    found_any = any(isinstance(part, Piece) for part in parts)
    needed = nest.conditions if found_any else []
    return _versioned(needed, pieces, nest.loop) if parts else [Host(nest.loop)]


def _recognise_any(
    nest: Nest, family: Family, around: Surroundings, reasons: _Reasons
) -> list[Piece]:
    """The family as one piece, or else each of its statements as a product."""
    try:
        return recognise(nest, family, around)
    except Unproven as failure:
        reasons.update((statement.stmt, str(failure)) for statement in family)
    singles = [[statement] for statement in family]
    if not 1 < len(singles) <= _MAX_FAMILIES:
        return []
    try:
        groups = ordered_components(nest, singles)
        found = [x for group in groups for x in recognise(nest, group[0], around)]
    except Unproven:
        return []
    return found if len(groups) == len(singles) and holds(found, Product) else []


def _entangled(statement: Statement, group: Sequence[Family]) -> str:
    """Why a statement cannot leave the loops that it shares with the rest of `group`."""
    others = [other.stmt for family in group if statement not in family for other in family]
    outputs = effects.writes(statement.stmt)
    changed = effects.writes(others)
    if operands := (effects.reads(statement.stmt) - outputs) & changed:
        return f"another statement in its loops writes its operand {_names(operands)}"
    if any(outputs & (effects.reads(other) - effects.writes(other)) for other in others):
        return f"another statement in its loops reads partial sums of {_names(outputs)}"
    return f"another statement in its loops changes {_names(outputs)} between its steps"


def _names(buffers: Buffers) -> str:
    return ", ".join(sorted(buffer.name for buffer in buffers))


def _keep_loop(
    loop: tirx.Stmt, live: Buffers, around: Surroundings, reasons: _Reasons, otherwise: str
) -> list[Piece]:
    """Leave the outermost loop to the host, and look for products inside it."""
    variables = _loop_variables(loop)
    stores = find_all(loop, tirx.BufferStore)
    suspects = [store for store in stores if updates.looks_like_product(store, variables)]
    if not suspects or not around.may_descend or not isinstance(loop, tirx.For):
        return [Host(loop)]
    inner = replace(around, host_loops=around.host_loops | {loop.loop_var})
    pieces = _cut_inside(loop, live, inner)
    if holds(pieces, Product):
        return pieces
    # A loop that the statements ignore, such as one over time steps, says little about them.
    misses = () if uses(suspects, [loop.loop_var]) else _misses_in(pieces)
    explained = (
        reasons.get(store, otherwise)
        if updates.read_update(store, variables)
        else updates.why_no_update(store, variables)
        for store in suspects
    )
    return [Host(loop, misses or tuple(map(Miss, map(location_of, suspects), explained)))]


def _cut_inside(stmt: tirx.Stmt, live: Buffers, around: Surroundings) -> list[Piece]:
    inner = effects.live_after_body(stmt, live)
    bodies = tuple(tuple(cut(body, inner, around)) for body in effects.bodies_of(stmt))
    control = Control(stmt, bodies)
    if holds([control], (Product, Elementwise)):
        return [control]
    return [Host(stmt, _misses_in([control]))]


def _versioned(
    conditions: Sequence[ir.Expr], pieces: list[Piece], source: tirx.Stmt
) -> list[Piece]:
    if not conditions:
        return pieces
    if len(pieces) == 1 and isinstance(only := pieces[0], Versioned):
        conditions, pieces = [*conditions, *only.conditions], list(only.pieces)
    return [Versioned(tuple(conditions), tuple(pieces), source)]


def _misses_in(pieces: Sequence[Piece]) -> tuple[Miss, ...]:
    return tuple(miss for x in leaves(pieces) if isinstance(x, Host) for miss in x.misses)


def _loop_variables(stmt: tirx.Stmt) -> frozenset[tirx.Var]:
    return frozenset(loop.loop_var for loop in find_all(stmt, tirx.For))
