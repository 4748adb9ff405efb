"""TE and Relax count in int64, and the device in int32."""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from tvm_cgra.ir.blocks import point_block, with_body
from tvm_cgra.ir.visit import dtype_of, find_all, perfect_nest, rewrite, substitute

_ACCESSES = (ir.TensorLoad, tirx.BufferStore)
_DISTRIBUTED = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max),
    *(tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE, tirx.And, tirx.Or),
)


def narrow_nest(root: tirx.For) -> tirx.For:
    """A perfect nest around a block, with int32 loops, iterators and subscripts.

    The variables that are defined outside it are cast where they are used.
    """
    loops, realize = perfect_nest(root)
    if not isinstance(realize, s_tir.SBlockRealize):
        return root
    if all(dtype_of(var) != "int64" for var in find_all(root, tirx.Var) if _is_scalar(var)):
        return root
    block = realize.block
    defined = [*(loop.loop_var for loop in loops), *(axis.var for axis in block.iter_vars)]
    narrow = {var: tirx.Var(var.name, "int32") for var in defined}
    widened = {old: new.astype(dtype_of(old)) for old, new in narrow.items()}

    def index(expr: ir.Expr) -> ir.Expr:
        return _narrow(substitute(expr, widened))

    def statement(stmt: tirx.Stmt | None) -> tirx.Stmt | None:
        return None if stmt is None else rewrite(substitute(stmt, widened), _ACCESSES, _access)

    axes = [
        tirx.IterVar(
            ir.Range.from_min_extent(index(axis.dom.min), index(axis.dom.extent)),
            narrow[axis.var],
            axis.iter_type,
        )
        for axis in block.iter_vars
    ]
    body, init = statement(block.body), statement(block.init)
    block = point_block(block.name_hint, axes, body, init, block.annotations, block.span)
    nest = s_tir.SBlockRealize(
        list(map(index, realize.iter_values)), index(realize.predicate), block
    )
    for loop in reversed(loops):
        bounds = {"min": index(loop.min), "extent": index(loop.extent)}
        nest = with_body(loop, nest, loop_var=narrow[loop.loop_var], **bounds)
    return nest


def _is_scalar(var: tirx.Var) -> bool:
    return isinstance(var.ty, ir.PrimType)


def _access(access: ir.TensorLoad | tirx.BufferStore) -> ir.TensorLoad | tirx.BufferStore:
    subscripts = list(map(_narrow, access.indices))
    if isinstance(access, tirx.BufferStore):
        return tirx.BufferStore(access.buffer, access.value, subscripts, access.span)
    return tirx.BufferLoad(access.source, subscripts, access.span)


def _narrow(expr: ir.Expr) -> ir.Expr:
    """A subscript or a condition on subscripts, whose values all fit in 32 bits."""
    if isinstance(expr, _DISTRIBUTED):
        return type(expr)(_narrow(expr.a), _narrow(expr.b))
    if dtype_of(expr) != "int64":
        return expr
    if isinstance(expr, tirx.Cast) and dtype_of(expr.value) == "int32":
        return _narrow(expr.value)
    return expr.astype("int32")
