"""Let the accumulators run on, and have the host take the differences.

The fabric's accumulators never reset, so a sum that starts afresh costs two more PEs. In wrapping
integers the difference of consecutive running sums is exactly the dot product.
"""

from __future__ import annotations

from tvm import tirx

from tvm_cgra.ir.build import assign, counted, marked, scalar, sequence, statements, value_of
from tvm_cgra.ir.visit import find_all, find_marks, rewrite, rewrite_marks, uses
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
    previous: dict[int, tirx.Var] = {}

    def difference(name: tirx.Bind) -> tirx.Stmt:
        if not uses(name.value, [sums]):
            return name
        total, port = tirx.Var("total", "int32"), int(name.value.indices[0])
        last = previous.setdefault(port, scalar("previous"))
        dot = tirx.Bind(name.var, total - value_of(last))
        return sequence([tirx.Bind(total, name.value), dot, assign(last, total)])

    changed = rewrite(collect.body, tirx.Bind, difference)
    start = [s for last in previous.values() for s in (tirx.AllocBuffer(last), assign(last, 0))]
    return marked(marks.COLLECT, sequence([*start, changed]))
