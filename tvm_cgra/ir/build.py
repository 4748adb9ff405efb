"""Short ways to build TensorIR statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tvm import ir, tirx

from tvm_cgra.ir.visit import constant_of, same

Index = Any
"""An int32 expression, or a Python int that stands for one."""


def index(value: Index) -> ir.Expr:
    return tirx.IntImm("int32", value) if isinstance(value, int) else value


def nothing() -> tirx.Stmt:
    return tirx.Evaluate(index(0))


def is_nothing(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.IntImm)


def statements(stmt: tirx.Stmt) -> list[tirx.Stmt]:
    """The statements that `stmt` runs in order, with nested sequences opened."""
    if isinstance(stmt, tirx.SeqStmt):
        return [inner for part in stmt.seq for inner in statements(part)]
    return [] if is_nothing(stmt) else [stmt]


def sequence(parts: Iterable[tirx.Stmt]) -> tirx.Stmt:
    flat = [stmt for part in parts for stmt in statements(part)]
    if not flat:
        return nothing()
    return flat[0] if len(flat) == 1 else tirx.SeqStmt(flat)


def loop(
    name: str,
    extent: Index,
    body: Callable[[ir.Expr], tirx.Stmt],
    annotations: Mapping[str, Any] | None = None,
) -> tirx.Stmt:
    """`for name in range(extent): body(name)`.

    Without annotations, no loop is built for a constant extent below 2.
    """
    count = constant_of(extent)
    if count is not None and count < 2 and not annotations:
        return body(index(0)) if count == 1 else nothing()
    var = tirx.Var(name, "int32")
    return tirx.For(var, index(0), index(extent), tirx.ForKind.SERIAL, body(var), None, annotations)


def when(condition: Any, then: tirx.Stmt, otherwise: tirx.Stmt | None = None) -> tirx.Stmt:
    """An `if`, decided now where the condition is a constant."""
    if hasattr(condition, "asobject"):
        condition = condition.asobject()
    known = constant_of(condition)
    if known is None:
        return tirx.IfThenElse(condition, then, otherwise)
    if known:
        return then
    return nothing() if otherwise is None else otherwise


def counted(var: tirx.Var, extent: Index, body: tirx.Stmt, **annotations: Any) -> tirx.Stmt:
    """`for var in range(extent): body`, kept even where it runs once."""
    kind = tirx.ForKind.SERIAL
    return tirx.For(var, index(0), index(extent), kind, body, None, annotations)


def marked(key: str, body: tirx.Stmt, value: Any = 0) -> tirx.Stmt:
    """`body` under a mark that a later pass looks for. A mark never changes what runs."""
    return tirx.AttrStmt(
        0, key, ir.StringImm(value) if isinstance(value, str) else index(value), body
    )


def scalar(name: str, dtype: str = "int32") -> tirx.Var:
    """A variable that can be assigned, which TensorIR spells as a local buffer of rank 0."""
    return tirx.decl_buffer((), dtype, name, scope="local")


def value_of(variable: tirx.Var) -> ir.Expr:
    return tirx.BufferLoad(variable, [])


def assign(variable: tirx.Var, value: Index) -> tirx.Stmt:
    return tirx.BufferStore(variable, index(value), [])


class Bindings:
    """Names for values, so that each is computed once."""

    def __init__(self) -> None:
        self.statements: list[tirx.Stmt] = []

    def name(self, name: str, value: Index) -> ir.Expr:
        value = index(value)
        if isinstance(value, tirx.IntImm | tirx.Var):
            return value
        for known in self.statements:
            if same(known.value, value):
                return known.var
        var = tirx.Var(name, value.ty)
        self.statements.append(tirx.Bind(var, value))
        return var

    def before(self, *body: tirx.Stmt) -> tirx.Stmt:
        return sequence([*self.statements, *body])


def unrolled(
    name: str, extent: ir.Expr, body: Callable[[ir.Expr], tirx.Stmt], factor: int = 4
) -> tirx.Stmt:
    """A loop of non-negative `extent` that branches once in `factor` steps, and its remainder."""
    groups = tirx.truncdiv(extent, factor)

    def group(number: ir.Expr) -> tirx.Stmt:
        step = tirx.Var(f"{name}_step", "int32")
        kind = tirx.ForKind.UNROLLED
        return tirx.For(step, index(0), index(factor), kind, body(number * factor + step))

    rest = loop(name, tirx.truncmod(extent, factor), lambda left: body(groups * factor + left))
    return sequence([loop(name, groups, group), rest])
