"""Conditions, nested regions and calls. Calls are inlined."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.carried import Carried
from tvm_cgra.import_mlir.index import Index
from tvm_cgra.import_mlir.integers import all_of
from tvm_cgra.import_mlir.maps import apply_set
from tvm_cgra.import_mlir.program import Constant, Node
from tvm_cgra.import_mlir.translator import Translator, Value, handles
from tvm_cgra.import_mlir.vectors import Vector
from tvm_cgra.import_mlir.views import View

_PRINTERS = ("print", "_mlir_ciface_print")


def _run_if_present(t: Translator, region: mlir.Region) -> list[Value]:
    return t.run_region(region) if len(region.blocks) else []


def _choose(t: Translator, op: mlir.Operation, condition: Node) -> list[Value]:
    then, otherwise = op.regions
    if isinstance(condition, Constant):
        return _run_if_present(t, then if condition.value else otherwise)
    results, branch = Carried(t, op.results).copying_tensors(op), t.branch(condition)
    for block, region in ((branch.then, then), (branch.otherwise, otherwise)):
        with t.inside(block):
            results.write(_run_if_present(t, region))
    return results.read(op.results)


@handles("scf.if")
def _scf_if(t: Translator, op: mlir.Operation) -> list[Value]:
    return _choose(t, op, t[op.operands[0]])


@handles("affine.if")
def _affine_if(t: Translator, op: mlir.Operation) -> list[Value]:
    conditions = apply_set(t, op.attributes["condition"], t.indices(op.operands))
    return _choose(t, op, all_of(t, conditions))


@handles("scf.index_switch")
def _switch(t: Translator, op: mlir.Operation) -> list[Value]:
    default, *regions = op.regions
    selector, results = t[op.operands[0]].form, Carried(t, op.results)
    cases = [Index.of(case) for case in op.attributes["cases"]]

    def arm(region: mlir.Region) -> Callable[[], None]:
        return lambda: results.write(t.run_region(region))

    for case, region in zip(cases, regions, strict=True):
        t.when(t.compare("eq", selector, case), arm(region))
    t.when(all_of(t, map(partial(t.compare, "ne", selector), cases)), arm(default))
    return results.read(op.results)


@handles("scf.execute_region", "memref.alloca_scope")
def _scope(t: Translator, op: mlir.Operation) -> list[Value]:
    return t.run_region(op.regions[0], [])


@handles("func.call")
def _call(t: Translator, op: mlir.Operation) -> list[Value] | None:
    name = op.attributes["callee"].value
    body = t.module.symbols[name].regions[0]
    if len(body.blocks):
        return t.run_region(body, t.values(op.operands))
    if name.startswith(_PRINTERS) and not len(op.results):
        return _print(t, op)
    raise CgraError(f"@{name} is called, but has no body in this file")


@handles("vector.print")
def _print(t: Translator, op: mlir.Operation) -> None:
    """Nothing is printed, but a printed buffer counts as read, so the work that fills it stays."""
    for value in t.values(op.operands):
        if isinstance(value, View | Vector) and value.storage:
            value.storage.is_printed = True


@handles("cf.assert")
def _assert(t: Translator, op: mlir.Operation) -> None:
    """An assertion is the caller's promise, unless it can be seen to fail."""
    condition = t[op.operands[0]]
    if isinstance(condition, Constant) and not condition.value and t.block is t.program.body:
        raise CgraError(f"this assertion always fails: {op.attributes['msg']}")
