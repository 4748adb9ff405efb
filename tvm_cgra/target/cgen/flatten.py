"""The last rewrites before C: flat subscripts, unrolled loops and exact arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, tirx

from tvm_cgra.host import exact_arithmetic, pack_sub_bytes
from tvm_cgra.host.buffers import BufferRewriter, flat_index, flat_size, with_params
from tvm_cgra.host.scalars import literal
from tvm_cgra.ir.build import sequence
from tvm_cgra.ir.linear import simplify
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, is_buffer, rewrite, substitute


def flatten(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func`, which has no blocks, as C can spell it. Its parameters keep their positions."""
    func = pack_sub_bytes(func)
    func = with_params(func, func.params, rewrite(func.body, tirx.For, _unroll))
    return exact_arithmetic(_Flattener()(func))


def _unroll(loop: tirx.For) -> tirx.Stmt:
    step = 1 if loop.step is None else constant_of(loop.step)
    extent = constant_of(loop.extent)
    if loop.kind != tirx.ForKind.UNROLLED or extent is None or step is None:
        return loop
    defined = [bind.var for bind in find_all(loop.body, tirx.Bind)]
    defined += [inner.loop_var for inner in find_all(loop.body, tirx.For)]
    defined += [allocation.buffer for allocation in find_all(loop.body, tirx.AllocBuffer)]

    def copy(offset: int) -> tirx.Stmt:
        values = {var: tirx.Var(var.name, var.ty) for var in defined}
        values[loop.loop_var] = loop.min + literal(dtype_of(loop.loop_var), offset)
        return substitute(loop.body, values)

    return sequence(map(copy, range(0, extent, step)))


class _Flattener(BufferRewriter):
    def redeclare(self, var: tirx.Var) -> tirx.Var:
        if not is_buffer(var):
            return var
        shape, scope = [flat_size(var)], var.ty.storage_scope
        return tirx.decl_buffer(shape, dtype_of(var), var.name, scope=scope, layout=None)

    def subscripts(self, buffer: tirx.Var, indices: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
        # The simplifier gathers constants at the end, where they become the offset of a load. It
        # is kept from subscripts that are computed from data of other types.
        position = flat_index(buffer, indices)
        return [position if find_all(position, (tirx.Cast, ir.Call)) else simplify(position)]
