"""The loads and stores of a statement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.errors import Location
from tvm_cgra.host.scalars import operator_of
from tvm_cgra.ir.visit import location_of, substitute


@dataclass(frozen=True, eq=False)
class Subscript:
    """One dimension of one load or store."""

    buffer: tirx.Var
    dimension: int
    index: ir.Expr
    conditions: tuple[ir.Expr, ...]
    """What must hold, outermost first, for the statement to make this access."""
    location: Location | None

    @property
    def extent(self) -> ir.Expr:
        return self.buffer.ty.shape[self.dimension]


def subscripts_of(stmt: tirx.Stmt) -> list[Subscript]:
    """The subscripts of `stmt` itself, without its body, each after those that it depends on."""
    found: list[Subscript] = []
    conditions: list[ir.Expr] = []

    def record(buffer: tirx.Var, access: Any) -> None:
        location = location_of(access) or location_of(stmt)
        for dimension, index in enumerate(access.indices):
            found.append(Subscript(buffer, dimension, index, tuple(conditions), location))

    def visit_load(load: ir.TensorLoad, visitor: Any) -> None:
        visitor.visit(load.indices)
        record(load.source, load)

    def visit_let(let: tirx.Let, visitor: Any) -> None:
        visitor.visit(let.value)
        visitor.visit(substitute(let.body, {let.var: let.value}))

    def visit_call(call: ir.Call, visitor: Any) -> None:
        if operator_of(call) != "if_then_else":
            visitor.visit(call.args)
            return
        condition, yes, no = call.args
        visitor.visit(condition)
        for holds, branch in ((condition, yes), (tirx.Not(condition), no)):
            conditions.append(holds)
            visitor.visit(branch)
            conditions.pop()

    rules = [(ir.TensorLoad, visit_load), (tirx.Let, visit_let), (ir.Call, visit_call)]
    tvm_ffi.structural_visit(_own_expressions(stmt), rules)
    if isinstance(stmt, tirx.BufferStore):
        record(stmt.buffer, stmt)
    return found


def _own_expressions(stmt: tirx.Stmt) -> Sequence[ir.Expr]:
    match stmt:
        case tirx.BufferStore():
            return [stmt.value, *stmt.indices]
        case tirx.Bind() | tirx.Evaluate():
            return [stmt.value]
        case tirx.For():
            return [stmt.min, stmt.extent]
        case tirx.IfThenElse() | tirx.While() | tirx.AssertStmt():
            return [stmt.condition]
        case tirx.AllocBuffer():
            return list(stmt.buffer.ty.shape)
    return []
