"""The marks by which one lowering pass hands a region to the next.

A mark never changes what its region computes, so the program runs on LLVM after every pass.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from tvm_cgra.ir.build import marked, nothing
from tvm_cgra.ir.visit import rewrite_marks
from tvm_cgra.target.plan import Plan

PRODUCT = "cgra.product"
"""All of one offloaded product. Its value is the plan."""
COLUMN_PANEL = "cgra.column_panel"
"""The work that shares one panel of B. Its value is the most rows that a port of A has."""
QUADRANTS = "cgra.quadrants"
"""A nest that computes one dot product for each pair of an A port and a B port."""
ROUNDS = "cgra.rounds"
"""A loop whose body launches the fabric, waits, and collects the results."""
COLLECT = "cgra.collect"
"""The host's loops over one launch's results, which visit them in order."""
ELEMENTWISE = "cgra.stream"
"""A perfect nest without dependences that the fabric will run. Its value is a placement."""
LAUNCH = "cgra.launch"
"""One run of the fabric. It starts when the last one is done, and the host goes on."""
SCOPE = "cgra.scope"
"""A region after which the workspace that it allocates is free."""
WAIT = "cgra.wait"
"""The host waits here for the last launch."""


def wait() -> tirx.Stmt:
    return marked(WAIT, nothing())


def product(plan: Plan, body: tirx.Stmt) -> tirx.Stmt:
    return marked(PRODUCT, body, plan.to_text())


def elementwise(nest: tirx.Stmt, placement: str = "interleaved") -> tirx.Stmt:
    return marked(ELEMENTWISE, nest, placement)


def plan_of(mark: tirx.AttrStmt) -> Plan:
    return Plan.from_text(str(mark.value.value))


def rewrite_products(
    func: tirx.PrimFunc, change: Callable[[tirx.Stmt, Plan], tirx.Stmt]
) -> tirx.PrimFunc:
    """`func` with the body of each product changed."""

    def replace(mark: tirx.AttrStmt) -> tirx.Stmt:
        plan = plan_of(mark)
        return product(plan, change(mark.body, plan))

    return func.with_body(rewrite_marks(func.body, PRODUCT, replace))
