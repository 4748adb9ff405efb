"""Let the accumulators run on, and have the host take the differences.

The fabric's accumulators never reset, so a sum that starts afresh costs two more PEs. In wrapping
integers the difference of consecutive running sums is exactly the dot product.
"""

from __future__ import annotations

from tvm import ir, tirx

from tvm_cgra.ir.build import assign, counted, marked, scalar, sequence, statements, value_of
from tvm_cgra.ir.visit import distinct, find_all, rewrite, rewrite_marks
from tvm_cgra.ir.visit import marks as find_marks
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.plan import Plan


def run_sums_on(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def change(body: tirx.Stmt, plan: Plan) -> tirx.Stmt:
        if plan.epilogue == "fabric" or plan.panel_rows == 1:
            return body
        return rewrite_marks(body, marks.ROUNDS, _change_rounds)

    return marks.rewrite_products(func, change)


def _change_rounds(rounds: tirx.AttrStmt) -> tirx.Stmt:
    (launch,) = find_marks(rounds, marks.LAUNCH)
    sums = find_all(launch, tirx.BufferStore)[-1].buffer
    rounds = rewrite_marks(rounds, marks.LAUNCH, _without_resets)
    return rewrite_marks(rounds, marks.COLLECT, lambda collect: _differenced(collect, sums))


def _without_resets(launch: tirx.AttrStmt) -> tirx.Stmt:
    *totals, steps = statements(launch.body)
    body = statements(steps.body)
    resets, rest = body[: len(totals)], body[len(totals) :]
    steps = counted(steps.loop_var, steps.extent, sequence(rest))
    return marked(marks.LAUNCH, sequence([*totals, *resets, steps]))


def _differenced(collect: tirx.AttrStmt, sums: tirx.Var) -> tirx.Stmt:
    loops = find_all(collect.body, tirx.For)
    element = loops[-1].body if loops else collect.body
    loads = distinct(load for load in find_all(element, ir.TensorLoad) if load.source.same_as(sums))
    ports = {int(load.indices[0]): load for load in loads}
    previous = {port: scalar(f"previous{port}") for port in ports}
    current = {port: tirx.Var(f"current{port}", "int32") for port in ports}

    def difference(load: ir.TensorLoad) -> ir.Expr:
        if not load.source.same_as(sums):
            return load
        port = int(load.indices[0])
        return current[port] - value_of(previous[port])

    changed = sequence(
        [
            *(tirx.Bind(current[port], load) for port, load in ports.items()),
            rewrite(element, ir.TensorLoad, difference),
            *(assign(previous[port], current[port]) for port in ports),
        ]
    )
    if loops:
        inner = counted(loops[-1].loop_var, loops[-1].extent, changed)
        changed = rewrite(
            collect.body, tirx.For, lambda loop: inner if loop.same_as(loops[-1]) else loop
        )
    start = [*map(tirx.AllocBuffer, previous.values()), *(assign(v, 0) for v in previous.values())]
    return marked(marks.COLLECT, sequence([*start, changed]))
