"""Collect one launch's results while the next launch runs."""

from __future__ import annotations

from tvm import ir, tirx

from tvm_cgra.ir.build import counted, index, loop, marked, sequence, statements, when
from tvm_cgra.ir.visit import find_all, find_marks, rewrite, rewrite_marks, substitute
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.plan import Plan


def double_buffer(func: tirx.PrimFunc) -> tirx.PrimFunc:
    return marks.rewrite_products(func, _double_buffer)


def _panels_as_rounds(panels: tirx.For) -> tirx.Stmt:
    """A loop over panels that each take one launch, as a loop of rounds."""
    *before, last = statements(panels.body)
    if not (isinstance(last, tirx.AttrStmt) and last.attr_key == marks.ROUNDS):
        return panels
    names = [stmt for stmt in before if isinstance(stmt, tirx.Bind)]
    buffers = [stmt for stmt in before if isinstance(stmt, tirx.AllocBuffer)]
    if isinstance(last.body, tirx.For) or len(names) + len(buffers) < len(before):
        return panels
    rounds = counted(panels.loop_var, panels.extent, sequence([*names, last.body]))
    return sequence([*buffers, marked(marks.ROUNDS, rounds)])


def _double_buffer(body: tirx.Stmt, _: Plan) -> tirx.Stmt:
    body = rewrite(body, tirx.For, _panels_as_rounds)
    (rounds,) = find_marks(body, marks.ROUNDS)
    if not isinstance(rounds.body, tirx.For):
        return body
    *names, launch, wait, collect = statements(rounds.body.body)
    sums = find_all(launch, tirx.BufferStore)[-1].buffer
    halves = tirx.decl_buffer((2, *sums.ty.shape), "int32", sums.name, scope=sums.scope())

    def in_round(stmt: tirx.Stmt, number: ir.Expr) -> tirx.Stmt:
        half = tirx.Var("half", "int32")

        def move(access: ir.TensorLoad | tirx.BufferStore) -> ir.TensorLoad | tirx.BufferStore:
            if isinstance(access, tirx.BufferStore) and access.buffer.same_as(sums):
                return tirx.BufferStore(halves, access.value, [half, *access.indices])
            if isinstance(access, ir.TensorLoad) and access.source.same_as(sums):
                return tirx.BufferLoad(halves, [half, *access.indices])
            return access

        moved = rewrite(stmt, (ir.TensorLoad, tirx.BufferStore), move)
        fresh = {name.var: tirx.Var(name.var.name, name.var.ty) for name in names}
        part = sequence([*names, tirx.Bind(half, number & 1), moved])
        return substitute(part, {**fresh, rounds.body.loop_var: number})

    def step(number: ir.Expr) -> tirx.Stmt:
        return sequence(
            [
                when(number < rounds.body.extent, in_round(launch, number), wait),
                when(number > index(0), in_round(collect, number - 1)),
            ]
        )

    overlapped = marked(marks.ROUNDS, loop("round", rounds.body.extent + 1, step))
    body = rewrite_marks(body, marks.ROUNDS, lambda _: overlapped)
    return rewrite(
        body,
        tirx.AllocBuffer,
        lambda alloc: tirx.AllocBuffer(halves) if alloc.buffer.same_as(sums) else alloc,
    )
