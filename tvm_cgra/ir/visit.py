"""Searching and rewriting TensorIR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.errors import CgraError, Location


def find_all(root: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Every node of `kind` under `root`, outer nodes first."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append), order="pre")
    return found


def rewrite(
    root: Any,
    kind: type | tuple[type, ...],
    replace: Callable[[Any], Any],
    *,
    outer_first: bool = False,
) -> Any:
    """`root` with each node of `kind` passed through `replace`, by default inner nodes first."""
    order = "pre" if outer_first else "post"
    return _traverse(lambda call: tvm_ffi.structural_map(root, (kind, call), order=order), replace)


def mutate(root: Any, kind: type | tuple[type, ...], visit: Callable[[Any, Any], Any]) -> Any:
    """Like `rewrite`, but `visit(node, mutator)` goes inward only by `mutator.default_mutate`."""

    def traversal(call: Callable[..., Any]) -> Any:
        # TVM counts a callback's parameters to decide what to pass it.
        return tvm_ffi.structural_mutate(root, [(kind, lambda node, mutator: call(node, mutator))])

    return _traverse(traversal, visit)


def _traverse(traversal: Callable[[Callable[..., Any]], Any], callback: Callable[..., Any]) -> Any:
    """Run a traversal, and raise a callback's refusal whole: TVM would keep only its text."""
    refusals: list[CgraError] = []

    def call(*arguments: Any) -> Any:
        try:
            return callback(*arguments)
        except CgraError as refusal:
            refusals.append(refusal)
            raise

    try:
        return traversal(call)
    except Exception:
        if refusals:
            raise refusals[0] from None
        raise


def substitute(root: Any, values: Mapping[tirx.Var, Any]) -> Any:
    """`root` with variables replaced by expressions, or buffers by buffers."""
    if not values:
        return root
    return rewrite(root, tirx.Var, lambda var: values.get(var, var))


def uses(root: Any, variables: Iterable[tirx.Var]) -> bool:
    """Whether any of `variables`, scalars or buffers, appears under `root`."""
    return not set(variables).isdisjoint(find_all(root, tirx.Var))


def same(left: Any, right: Any) -> bool:
    """Whether two nodes have the same structure and the same free variables."""
    return bool(tvm_ffi.structural_equal(left, right))


def dtype_of(expr: ir.Expr) -> str:
    """The type of a scalar expression, or the element type of a buffer."""
    return str(expr.ty.dtype)


def is_buffer(var: tirx.Var) -> bool:
    return isinstance(var.ty, tirx.BufferType)


def constant_of(expr: ir.Expr | int) -> int | None:
    """The value of an integer literal, or None for anything else."""
    if isinstance(expr, int):
        return expr
    return int(expr.value) if isinstance(expr, tirx.IntImm) else None


def location_of(node: Any) -> Location | None:
    """Where a node came from, if its importer said."""
    span = node.span
    if span is None or span.source_name is None:
        return None
    return Location(str(span.source_name.name), int(span.line), int(span.column))


def distinct(nodes: Iterable[Any]) -> list[Any]:
    """`nodes` in order, without those that repeat an earlier one's structure."""
    kept: list[Any] = []
    for node in nodes:
        if not any(same(node, earlier) for earlier in kept):
            kept.append(node)
    return kept


def find_marks(root: Any, key: str) -> list[tirx.AttrStmt]:
    return [mark for mark in find_all(root, tirx.AttrStmt) if mark.attr_key == key]


def rewrite_marks(root: Any, key: str, replace: Callable[[tirx.AttrStmt], tirx.Stmt]) -> Any:
    return rewrite(
        root, tirx.AttrStmt, lambda mark: replace(mark) if mark.attr_key == key else mark
    )


def perfect_nest(stmt: tirx.Stmt) -> tuple[list[tirx.For], tirx.Stmt]:
    """The loops that directly hold each other from `stmt` inward, and the body of the last."""
    loops = []
    while isinstance(stmt, tirx.For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def written_buffers(root: Any) -> set[tirx.Var]:
    return {store.buffer for store in find_all(root, tirx.BufferStore)}
