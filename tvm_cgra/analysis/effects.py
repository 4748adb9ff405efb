"""What statements read and write, and which buffers still matter after them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm import ir, s_tir, tirx

from tvm_cgra.analysis.polynomial import Atom, subscripts
from tvm_cgra.ir.build import statements
from tvm_cgra.ir.visit import constant_of, find_all, is_buffer, same, substitute, uses

Buffers = frozenset[tirx.Var]
Access: TypeAlias = ir.TensorLoad | tirx.BufferStore

_IMMOVABLE = (tirx.Bind, tirx.AllocBuffer, tirx.AssertStmt, tirx.AttrStmt, s_tir.SBlock)
_PURE = 1
"""The last of TVM's kinds of call that neither reads nor changes any state."""


def buffer_of(access: Access) -> tirx.Var:
    return access.buffer if isinstance(access, tirx.BufferStore) else access.source


def element_of(store: tirx.BufferStore) -> ir.TensorLoad:
    return tirx.BufferLoad(store.buffer, store.indices)


def with_value(store: tirx.BufferStore, value: ir.Expr) -> tirx.BufferStore:
    return tirx.BufferStore(store.buffer, value, store.indices, store.span)


def same_element(left: Access, right: Access) -> bool:
    return buffer_of(left).same_as(buffer_of(right)) and (
        same(left.indices, right.indices) or subscripts(left) == subscripts(right)
    )


def accesses_to(root: Any, buffer: tirx.Var) -> list[Access]:
    found = find_all(root, (ir.TensorLoad, tirx.BufferStore))
    return [access for access in found if buffer_of(access).same_as(buffer)]


def impure_calls(root: Any) -> list[ir.Call]:
    return [call for call in find_all(root, ir.Call) if not _is_pure(call)]


def _is_pure(call: ir.Call) -> bool:
    kind = call.op.get_attr("TCallEffectKind") if isinstance(call.op, ir.Op) else None
    return kind is not None and int(kind) <= _PURE and not isinstance(call.ty, ir.PointerType)


def is_movable(stmt: tirx.Stmt) -> bool:
    """Whether loads and stores are all that `stmt` does."""
    return not find_all(stmt, _IMMOVABLE) and not impure_calls(stmt)


def reads(root: Any) -> Buffers:
    return frozenset(load.source for load in find_all(root, ir.TensorLoad)) | _escaping(root)


def writes(root: Any) -> Buffers:
    return frozenset(store.buffer for store in find_all(root, tirx.BufferStore)) | _escaping(root)


def _escaping(root: Any) -> Buffers:
    return frozenset(var for var in find_all(impure_calls(root), tirx.Var) if is_buffer(var))


@dataclass(frozen=True, eq=False)
class Sweep:
    """One store in a perfect nest, maybe of no loops, whose extents are constants."""

    loops: tuple[tirx.For, ...]
    store: tirx.BufferStore

    @staticmethod
    def of(stmt: tirx.Stmt) -> Sweep | None:
        loops = []
        while isinstance(stmt, tirx.For):
            if constant_of(stmt.min) != 0 or not constant_of(stmt.extent):
                return None
            loops.append(stmt)
            stmt = stmt.body
        if not isinstance(stmt, tirx.BufferStore) or impure_calls(stmt):
            return None
        return Sweep(tuple(loops), stmt)

    def covers(self, access: Access) -> bool:
        """Whether `access` meets every element of its buffer once, by plain loop variables."""
        extents = {loop.loop_var: constant_of(loop.extent) for loop in self.loops}
        for subscript, size in zip(access.indices, buffer_of(access).ty.shape, strict=True):
            extent = 1 if constant_of(subscript) == 0 else extents.pop(subscript, None)
            if extent is None or extent != constant_of(size):
                return False
        return all(extent == 1 for extent in extents.values())

    @property
    def stores_apart(self) -> bool:
        """Whether no two iterations store to one element."""
        extents = {Atom(loop.loop_var): int(loop.extent) for loop in self.loops}
        unseen = {atom for atom, extent in extents.items() if extent > 1}
        for place in subscripts(self.store):
            moving = [
                (m, c) for m, c in place if uses([a.expr for a in m], (a.expr for a in extents))
            ]
            if all(len(monomial) == 1 and monomial[0] in extents for monomial, _ in moving):
                reach = 0
                for monomial, step in sorted(moving, key=lambda term: abs(term[1])):
                    if abs(step) <= reach:
                        break
                    reach += abs(step) * (extents[monomial[0]] - 1)
                else:
                    unseen -= {monomial[0] for monomial, _ in moving}
        return not unseen

    def at(self, expr: Any, covering: Access, indices: Sequence[ir.Expr]) -> Any:
        """`expr` in the iteration where `covering` has the subscripts `indices`."""
        values = {loop.loop_var: loop.min for loop in self.loops}
        pairs = zip(covering.indices, indices, strict=True)
        values.update((var, value) for var, value in pairs if isinstance(var, tirx.Var))
        return substitute(expr, values)


def defined_by(stmt: tirx.Stmt) -> tirx.Var | None:
    """The buffer that `stmt` overwrites whole without reading it, if that is all it does."""
    if isinstance(stmt, tirx.IfThenElse) and stmt.else_case is not None:
        one, other = defined_by(stmt.then_case), defined_by(stmt.else_case)
        agree = one is not None and other is not None and one.same_as(other)
        return one if agree and not uses(stmt.condition, [one]) else None
    sweep = Sweep.of(stmt)
    if sweep is None or not sweep.covers(sweep.store):
        return None
    return None if uses(sweep.store.value, [sweep.store.buffer]) else sweep.store.buffer


def live_after_each(stmts: Sequence[tirx.Stmt], live_out: Buffers) -> list[Buffers]:
    """For each statement, the buffers whose contents may be read after it."""
    live = [live_out]
    for stmt in reversed(stmts[1:]):
        live.append(_live_before(stmt, live[-1]))
    return live[::-1][: len(stmts)]


def live_after_body(stmt: tirx.Stmt, live_out: Buffers) -> Buffers:
    """The buffers that may be read after a body of `stmt`, which a loop runs again."""
    return _live_before(stmt, live_out) if isinstance(stmt, tirx.For | tirx.While) else live_out


def _live_before(stmt: tirx.Stmt, live: Buffers) -> Buffers:
    if isinstance(stmt, tirx.SeqStmt):
        for part in reversed(statements(stmt)):
            live = _live_before(part, live)
        return live
    defined = defined_by(stmt)
    if defined is not None:
        return live - {defined} | reads(stmt)
    inner = [_live_before(body, frozenset()) for body in bodies_of(stmt)]
    return live.union(reads(header_of(stmt)), *inner)


def bodies_of(stmt: tirx.Stmt) -> list[tirx.Stmt]:
    """The statements directly inside a loop or a branch."""
    if isinstance(stmt, tirx.IfThenElse):
        return [body for body in (stmt.then_case, stmt.else_case) if body is not None]
    return [stmt.body] if isinstance(stmt, tirx.For | tirx.While) else []


def header_of(stmt: tirx.Stmt) -> list[Any]:
    """All of `stmt` but its bodies."""
    if isinstance(stmt, tirx.For):
        return [stmt.min, stmt.extent]
    return [stmt.condition] if isinstance(stmt, tirx.IfThenElse | tirx.While) else [stmt]


def with_bodies(stmt: tirx.Stmt, bodies: Sequence[tirx.Stmt]) -> tirx.Stmt:
    """A loop or branch around other bodies, or nothing if they are empty."""
    if isinstance(stmt, tirx.While):
        return tirx.While(stmt.condition, bodies[0], stmt.span)
    if not bodies:
        return stmt
    if not any(map(statements, bodies)) and not impure_calls(header_of(stmt)):
        return bodies[0]
    if isinstance(stmt, tirx.IfThenElse):
        otherwise = bodies[1] if len(bodies) > 1 and statements(bodies[1]) else None
        return tirx.IfThenElse(stmt.condition, bodies[0], otherwise, stmt.span)
    kind = tirx.ForKind.SERIAL
    return tirx.For(stmt.loop_var, stmt.min, stmt.extent, kind, bodies[0], span=stmt.span)


def map_bodies(stmt: tirx.Stmt, change: Callable[[tirx.Stmt], tirx.Stmt]) -> tirx.Stmt:
    return with_bodies(stmt, [change(body) for body in bodies_of(stmt)])
