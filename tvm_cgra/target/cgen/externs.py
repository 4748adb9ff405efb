"""Recognising the calls by which a lowered program reaches the device."""

from __future__ import annotations

from tvm import ir

from tvm_cgra.host.scalars import operator_of
from tvm_cgra.ir.visit import find_all

REGISTER_CALLS = ("cgra_read", "cgra_write")


def extern_name(expr: ir.Expr) -> str:
    """The name of the external function that `expr` calls, if it does."""
    is_extern = isinstance(expr, ir.Call) and operator_of(expr) == "call_extern"
    return str(expr.args[0].value) if is_extern else ""


def register_accesses(node: ir.Node) -> int:
    return sum(extern_name(call) in REGISTER_CALLS for call in find_all(node, ir.Call))
