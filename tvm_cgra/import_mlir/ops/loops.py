"""The for and parallel loops of affine and scf. Parallel loops run in order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.carried import Carried
from tvm_cgra.import_mlir.index import ONE, ZERO, Index, ceildiv, difference_range, maximum, minimum
from tvm_cgra.import_mlir.integers import resize
from tvm_cgra.import_mlir.maps import apply_map
from tvm_cgra.import_mlir.module import TOO_DEEP
from tvm_cgra.import_mlir.ops.arith import binary, extreme
from tvm_cgra.import_mlir.program import Node
from tvm_cgra.import_mlir.scalar_type import I32, INDEX, ScalarType, scalar_type
from tvm_cgra.import_mlir.translator import Translator, Value, handles, integers, operand_groups

ATOMIC_KINDS = (
    "addf addi andi assign maximumf maxnumf maxsi maxui minimumf minnumf minsi minui mulf muli "
    "ori xori"
)
"""The arith operation for each case of `arith::AtomicRMWKind`."""


@dataclass(frozen=True)
class Steps:
    """The values of an induction variable."""

    start: Index
    stop: Index
    step: Index

    def __post_init__(self) -> None:
        if self.step.range[1] <= 0:
            raise CgraError(f"a loop's step must be positive, not {self.step.range[1]}")

    @property
    def is_empty(self) -> bool:
        return difference_range(self.stop, self.start)[1] <= 0

    @property
    def trips(self) -> Index:
        return ceildiv(self.stop - self.start, self.step)


@contextmanager
def stepping(t: Translator, variable: mlir.Value, steps: Steps) -> Iterator[Node]:
    """Build the body of a loop; yields the value of its induction variable."""
    if sum(1 for _ in t.block.enclosing()) > limits.NESTING_DEPTH:
        raise CgraError(TOO_DEEP)
    direct = steps.step == ONE and all(
        I32.range[0] <= end <= I32.range[1] for end in steps.start.usual_range
    )
    start, stop = (steps.start, steps.stop) if direct else (ZERO, t.bounded(steps.trips))
    with t.loop(t.name_of(variable, "i"), start, stop) as counter:
        value = t.value_of(counter if direct else steps.start + counter * steps.step)
        yield resize(t, value, scalar_type(variable.type))


@contextmanager
def _nest(t: Translator, body: mlir.Block, nest: Sequence[Steps]) -> Iterator[list[Node]]:
    with ExitStack() as loops:
        pairs = zip(body.arguments, nest, strict=False)
        yield [loops.enter_context(stepping(t, variable, steps)) for variable, steps in pairs]


def _for(t: Translator, op: mlir.Operation, steps: Steps, initial: list[mlir.Value]) -> list[Value]:
    if steps.is_empty:
        return t.values(initial)
    variable, *names = op.regions[0].blocks[0].arguments
    carried = Carried(t, names).copying_tensors(op).start(initial, op)
    with stepping(t, variable, steps) as value:
        carried.write(t.run_region(op.regions[0], [value, *carried.read(names)]))
    return carried.read(op.results)


@handles("affine.for")
def _affine_for(t: Translator, op: mlir.Operation) -> list[Value]:
    lower, upper, initial = operand_groups(op)
    start = extreme(t, maximum, apply_map(t, op.attributes["lowerBoundMap"], t.indices(lower)))
    stop = extreme(t, minimum, apply_map(t, op.attributes["upperBoundMap"], t.indices(upper)))
    return _for(t, op, Steps(start, stop, Index.of(op.attributes["step"].value)), initial)


@handles("scf.for")
def _scf_for(t: Translator, op: mlir.Operation) -> list[Value]:
    operands, signed = list(op.operands), "unsignedCmp" not in op.attributes
    bounds = [resize(t, t[operand], INDEX, signed).form for operand in operands[:3]]
    return _for(t, op, Steps(*bounds), operands[3:])


@handles("scf.forall")
def _forall(t: Translator, op: mlir.Operation) -> None:
    *dynamic, _ = operand_groups(op)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [t.mixed(op.attributes[n], given) for n, given in zip(names, dynamic, strict=True)]
    nest = [Steps(*parts) for parts in zip(*bounds, strict=True)]
    if len(op.results):
        raise CgraError("'scf.forall' with shared outputs that are not tensors is not supported")
    if not any(steps.is_empty for steps in nest):
        with _nest(t, op.regions[0].blocks[0], nest) as values:
            t.run_region(op.regions[0], values)


@handles("scf.parallel")
def _scf_parallel(t: Translator, op: mlir.Operation) -> list[Value]:
    *bounds, initial = operand_groups(op)
    nest = [Steps(*parts) for parts in zip(*map(t.indices, bounds), strict=True)]
    if any(steps.is_empty for steps in nest):
        return t.values(initial)
    body, carried = op.regions[0].blocks[0], Carried(t, op.results).start(initial, op)
    with _nest(t, body, nest) as values:
        reduce = t.run_block(body, values)
        parts = zip(reduce.regions, carried.read(op.results), reduce.operands, strict=True)
        carried.write([t.run_region(region, [total, t[part]])[0] for region, total, part in parts])
    return carried.read(op.results)


@handles("affine.parallel")
def _affine_parallel(t: Translator, op: mlir.Operation) -> list[Value]:
    operands = iter(t.indices(op.operands))

    def bounds(side: str) -> list[Index]:
        attribute = op.attributes[f"{side}BoundsMap"]
        results = iter(apply_map(t, attribute, list(islice(operands, attribute.value.n_inputs))))
        choose, groups = maximum if side == "lower" else minimum, f"{side}BoundsGroups"
        return [extreme(t, choose, list(islice(results, size))) for size in integers(op, groups)]

    steps = map(Index.of, integers(op, "steps"))
    nest = [Steps(*parts) for parts in zip(bounds("lower"), bounds("upper"), steps, strict=True)]
    kinds = [ATOMIC_KINDS.split()[kind] for kind in integers(op, "reductions")]
    types = [scalar_type(result.type).signless for result in op.results]
    initial = [t.constant(s, _identity(kind, s)) for kind, s in zip(kinds, types, strict=True)]
    if any(steps.is_empty for steps in nest):
        return initial
    carried = Carried(t, op.results)
    carried.write(initial)
    with _nest(t, op.regions[0].blocks[0], nest) as values:
        parts = t.run_region(op.regions[0], values)
        terms = zip(kinds, carried.read(op.results), parts, strict=True)
        carried.write([binary(t, kind, total, part) for kind, total, part in terms])
    return carried.read(op.results)


def _identity(kind: str, scalar: ScalarType) -> float:
    if kind == "assign":
        raise CgraError("a parallel 'assign' reduction has no defined result")
    identities = {"maximumf": -math.inf, "minimumf": math.inf, "mulf": 1, "muli": 1}
    identities |= {"maxnumf": math.nan, "minnumf": math.nan, "andi": -1, "minui": -1}
    return (identities | {"maxsi": scalar.range[0], "minsi": scalar.range[1]}).get(kind, 0)
