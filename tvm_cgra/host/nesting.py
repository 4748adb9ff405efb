"""Keeping recursive passes within Python's stack, which kills the process if TVM overruns it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.errors import CgraError

MAX_NESTING = 500
"""Statements and expressions inside one another."""
_FRAMES_PER_LEVEL = 16


@contextmanager
def room_for_nesting() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + MAX_NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@room_for_nesting()
def check_nesting(body: tirx.Stmt) -> None:
    depth = 0

    def descend(node: Any, visitor: Any) -> Any:
        nonlocal depth
        depth += 1
        if depth > MAX_NESTING:
            return tvm_ffi.VisitInterrupt()
        interrupt = visitor.default_visit(node)
        depth -= 1
        return interrupt

    if tvm_ffi.structural_visit(body, ((tirx.Stmt, ir.Expr), descend)) is not None:
        raise CgraError(f"statements and expressions are nested more than {MAX_NESTING} deep")
