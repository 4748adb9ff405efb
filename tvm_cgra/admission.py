"""Refusing what TVMScript can say and a kernel cannot do."""

from __future__ import annotations

from collections.abc import Iterator

from tvm import ir, tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.ir.signature import name_of
from tvm_cgra.ir.visit import find_all, is_buffer

__all__ = ["check_admissible"]


def check_admissible(func: tirx.PrimFunc) -> None:
    """Raise unless `func` computes on its own buffers and scalars, on one thread."""
    if obstacle := next(_obstacles(func), None):
        raise CgraError(f"{name_of(func)} cannot be compiled: {obstacle}")


def _obstacles(func: tirx.PrimFunc) -> Iterator[str]:
    for var in func.params:
        if not is_buffer(var) and not isinstance(var.ty, ir.PrimType):
            yield f"parameter {var.name} is neither a buffer nor a scalar"
    if isinstance(func.ret_type, ir.PrimType):
        yield "it returns a value; store that in a buffer instead"
    for node in find_all(func.body, (tirx.DeclBuffer, tirx.For, tirx.AttrStmt, ir.Call)):
        match node:
            case tirx.DeclBuffer():
                yield f"{node.buffer.name} is a view; index the buffer that it views instead"
            case tirx.For() if node.thread_binding is not None:
                yield f"loop {node.loop_var.name} is bound to a GPU's threads"
            case tirx.AttrStmt(attr_key="thread_extent"):
                yield "it launches a GPU's threads"
            case ir.Call(op=ir.GlobalVar()):
                yield f"it calls the function {node.op.name_hint}; inline that first"
            case ir.Call(op=ir.Op()) if "call_" in node.op.name:
                yield f"it calls outside code with {node.op.name}, which cannot be verified"
