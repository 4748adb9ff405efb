"""`scf.while` loops that only count, as HLS flows write their `for` loops."""

from __future__ import annotations

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.carried import Carried
from tvm_cgra.import_mlir.index import ZERO, Index, maximum
from tvm_cgra.import_mlir.integers import resize
from tvm_cgra.import_mlir.ops.arith import integer_predicate
from tvm_cgra.import_mlir.ops.loops import Steps, stepping
from tvm_cgra.import_mlir.scalar_type import INDEX, scalar_type
from tvm_cgra.import_mlir.symbols import operations_in
from tvm_cgra.import_mlir.translator import Translator, Value, handles

_NOT_COUNTED = (
    "'scf.while' is supported only where it adds a positive constant to a counter, "
    "and compares that with < to a bound from outside the loop"
)


def _operands(value: mlir.Value, name: str) -> list[mlir.Value]:
    """The operands of the operation `name` that must define `value`."""
    if not isinstance(value, mlir.OpResult) or value.owner.operation.name != name:
        raise CgraError(_NOT_COUNTED)
    return list(value.owner.operands)


def _invariant(t: Translator, value: mlir.Value, blocks: list[mlir.Block]) -> Index:
    block = value.owner if isinstance(value, mlir.BlockArgument) else value.owner.operation.block
    if block in blocks:
        _operands(value, "arith.constant")
        t.run(value.owner.operation)
    return t[value].form


@handles("scf.while")
def _while(t: Translator, op: mlir.Operation) -> list[Value]:
    before, after = blocks = [region.blocks[0] for region in op.regions]
    names, passed = list(before.arguments), list(after.arguments)
    condition, *forwarded = operations_in(before)[-1].operands
    yielded = list(operations_in(after)[-1].operands)
    tested, bound = _operands(condition, "arith.cmpi")
    predicate, tests_first = integer_predicate(condition.owner.operation), tested in names
    if tested not in forwarded or predicate not in ("slt", "ult"):
        raise CgraError(_NOT_COUNTED)
    received = passed[forwarded.index(tested)]
    if tests_first:
        counter = tested
        advanced, step = _operands(yielded[names.index(counter)], "arith.addi")
    else:
        counter, step = _operands(tested, "arith.addi")
        advanced = yielded[names.index(counter)] if counter in names else counter
    if advanced != received or (not tests_first and len(operations_in(after)) > 1):
        raise CgraError(_NOT_COUNTED)
    position, scalar = names.index(counter), scalar_type(counter.type)
    start = t[op.operands[position]].form
    stop, stride = _invariant(t, bound, blocks), _invariant(t, step, blocks)
    signs_matter = predicate == "ult" and min(start.range[0], stop.range[0]) < 0
    if (stride.constant or 0) <= 0 or signs_matter:
        raise CgraError(_NOT_COUNTED)
    # A loop that tests last runs at least once.
    steps = Steps(start, stop if tests_first else maximum(stop, start + 1), stride)
    if steps.stop.range[1] + stride.offset - 1 > scalar.range[1]:
        raise CgraError("the counter of this 'scf.while' might overflow")
    carried = Carried(t, names).start(list(op.operands), op)
    results = Carried(t, op.results)

    def run_before(count: Value) -> list[Value]:
        values = carried.read(names)
        values[position] = count
        return t.run_region(op.regions[0], values)[1:]

    with stepping(t, counter, steps) as count:
        values = run_before(count)
        if not tests_first:
            results.write(values)
        carried.write(t.run_region(op.regions[1], values))
    if not tests_first:
        return results.read(op.results)
    last = t.value_of(start + maximum(steps.trips, ZERO) * stride, INDEX)
    return run_before(resize(t, last, scalar))
