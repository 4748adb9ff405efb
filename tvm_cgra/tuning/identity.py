"""Telling whether a stored record is about the function at hand.

Databases outlive releases, so this avoids TVM's structural hash and printer, which change with TVM.
Changing what is digested orphans every user's records.
"""

from __future__ import annotations

import hashlib
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.host import lower_blocks
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.ir.signature import name_of, parameters_of
from tvm_cgra.ir.visit import dtype_of


@room_for_nesting()
def function_digest(source: tirx.PrimFunc) -> str:
    """A digest of the name, parameters and statements, but not of variables' names or locations."""
    plain = lower_blocks(source)
    words: list[object] = [name_of(source)]
    numbers: dict[tirx.Var, int] = {}

    def visit(node: tirx.Stmt | ir.Expr, visitor: Any) -> None:
        if isinstance(node, tirx.Var):
            is_known = node in numbers
            words.append(numbers.setdefault(node, len(numbers)))
            if is_known:
                return
        words.extend((type(node).__name__, *_details(node), "("))
        visitor.default_visit(node)
        words.append(")")

    parameters = parameters_of(plain)
    for root in (*(parameter.var for parameter in parameters), plain.body):
        tvm_ffi.structural_visit(root, ((tirx.Stmt, ir.Expr), visit))
    digest = hashlib.sha256(" ".join(map(str, words)).encode())
    for parameter in parameters:
        digest.update(parameter.static_data or b"")
    return digest.hexdigest()[:32]


def _details(node: tirx.Stmt | ir.Expr) -> tuple[object, ...]:
    """What tells a node from others of its kind with the same children."""
    match node:
        case tirx.IntImm() | tirx.FloatImm():
            return dtype_of(node), node.value
        case tirx.Var() | tirx.Cast():
            return (getattr(node.ty, "dtype", ""),)
        case ir.Call():
            return (getattr(node.op, "name", ""),)
    return ()
