"""Reading a block that says `C[...] += alpha * A[...] * B[...]`."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import DataType, ir, s_tir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.visit import dtype_of, find_all, same, uses


@dataclass(frozen=True, eq=False)
class Factor:
    """One matrix of a product."""

    load: ir.TensorLoad
    value: ir.Expr
    """The load, widened to the accumulator's type."""
    element: str
    """The type that the stored bits are read as: `uint8` for bytes that are zero-extended."""


@dataclass(frozen=True, eq=False)
class Contraction:
    """The parts of a product block. An axis is None where the block has no such iterator."""

    output: ir.TensorLoad
    a: Factor
    b: Factor
    scale: ir.Expr | None
    batch: tuple[tirx.IterVar, ...]
    row: tirx.IterVar | None
    column: tirx.IterVar | None
    depth: tirx.IterVar


def read_contraction(block: s_tir.SBlock) -> Contraction:
    """Classify a block's iterators by the buffers that use them, or say why it is no product."""

    def refuse(reason: str) -> ScheduleError:
        return ScheduleError(f"block '{block.name_hint}' is not a matrix product: {reason}")

    store = block.body
    if not isinstance(store, tirx.BufferStore) or not isinstance(store.value, tirx.Add):
        raise refuse("its body is not one statement of the form C = C + ...")
    output = tirx.BufferLoad(store.buffer, store.indices)
    if same(store.value.a, output):
        term = store.value.b
    elif same(store.value.b, output):
        term = store.value.a
    else:
        raise refuse("it does not add to the element that it stores")
    if uses(term, [store.buffer]):
        raise refuse(f"its output {store.buffer.name} is also an operand")

    depths = [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
    if len(depths) != 1:
        raise refuse(f"it has {len(depths)} reduction axes, not 1")
    iterators = [axis.var for axis in block.iter_vars]
    multiplied = _multiplied(term)
    varying = [read_factor(part) for part in multiplied if uses(part, iterators)]
    factors = [factor for factor in varying if factor is not None]
    if len(varying) != 2 or len(factors) != 2:
        raise refuse("it does not multiply exactly two loaded elements")
    scale = None
    for part in multiplied:
        if not uses(part, iterators):
            scale = part if scale is None else tirx.Mul(scale, part)

    spatial = [axis for axis in block.iter_vars if not axis.same_as(depths[0])]
    *batch, row, column = spatial + [None] * (2 - len(spatial))
    for a, b in (factors, factors[::-1]):
        if not _indexes(column, a) and not _indexes(row, b):
            return Contraction(output, a, b, scale, tuple(batch), row, column, depths[0])
    raise refuse("its last two spatial axes are not a row of one factor and a column of the other")


def _multiplied(expr: ir.Expr) -> list[ir.Expr]:
    if isinstance(expr, tirx.Mul):
        return [*_multiplied(expr.a), *_multiplied(expr.b)]
    return [expr]


def _indexes(axis: tirx.IterVar | None, factor: Factor) -> bool:
    return axis is not None and uses(factor.load, [axis.var])


def read_factor(value: ir.Expr) -> Factor | None:
    """A load under casts that keep its value, after at most one change of signedness."""
    types = [dtype_of(value)]
    load = value
    while isinstance(load, tirx.Cast):
        load = load.value
        types.insert(0, dtype_of(load))
    if not isinstance(load, ir.TensorLoad) or len(find_all(load, ir.TensorLoad)) > 1:
        return None
    while len(types) > 1 and _is_reinterpreted(types[0], types[1]):
        del types[0]
    widened = all(_keeps_value(types[0], wider) for wider in types[1:-1])
    if not widened or DataType(types[0]).bits > DataType(types[-1]).bits:
        return None
    return Factor(load, value, types[0])


def _is_reinterpreted(source: str, target: str) -> bool:
    return "int" in source and source.removeprefix("u") == target.removeprefix("u")


def _keeps_value(source: str, target: str) -> bool:
    if ("int" in source) != ("int" in target):
        return False
    if target.startswith("uint") and source.startswith("int"):
        return False
    return bool(DataType(target).bits > DataType(source).bits)
