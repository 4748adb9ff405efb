"""Statements that are copies of each other, read as one product or one elementwise map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvm import ir, tirx

from tvm_cgra.analysis import effects, updates
from tvm_cgra.analysis.boxes import (
    TRIANGULAR,
    Axis,
    Box,
    Member,
    Unproven,
    coordinates,
    find_box,
    moved_groups,
)
from tvm_cgra.analysis.contraction import read_factor
from tvm_cgra.analysis.nest import Nest, Statement
from tvm_cgra.analysis.pieces import Control, Elementwise, Piece, Product
from tvm_cgra.analysis.plain import Temporaries
from tvm_cgra.analysis.polynomial import Polynomial, subscripts
from tvm_cgra.analysis.sets import isl, union
from tvm_cgra.ir.build import counted, index, nothing
from tvm_cgra.ir.visit import dtype_of, substitute, uses

_RUN_TIME_STRIDE = 2**16
"""Stands in for a run-time factor where strides are only ranked."""

# Which of the output and the two operands an axis moves.
_OF_A, _OF_B, _DEPTH = (True, True, False), (True, False, True), (False, True, True)


@dataclass(frozen=True, eq=False)
class Surroundings:
    temporaries: Temporaries
    host_loops: frozenset[tirx.Var] = frozenset()
    may_descend: bool = True
    """Whether to look inside a loop that has to stay on the host."""


def families_of(nest: Nest) -> list[list[Statement]]:
    """The nest's statements, with those together that differ in their subscripts alone."""
    groups: dict[Any, list[Statement]] = {}
    for statement in nest.statements:
        key: Any = statement
        if isinstance(store := statement.stmt, tirx.BufferStore):
            found = updates.read_update(store, nest.variables)
            value = updates.in_standard_order(store.value, nest.variables)
            key = store.buffer, found.key if found else updates.outline(value, nest.variables)
        groups.setdefault(key, []).append(statement)
    return list(groups.values())


def recognise(nest: Nest, family: Sequence[Statement], around: Surroundings) -> list[Piece]:
    """Pieces that do what the family does when it runs alone, or Unproven."""
    store = family[0].stmt
    if not isinstance(store, tirx.BufferStore):
        raise Unproven("its bounds or conditions are not affine")
    if updates.read_update(store, nest.variables) is not None:
        try:
            return _product(nest, family, around)
        except Unproven:
            if updates.looks_like_product(store, nest.variables):
                raise
    elif updates.looks_like_product(store, nest.variables):
        raise Unproven(updates.why_no_update(store, nest.variables))
    return _elementwise(nest, family, around)


def _elementwise(nest: Nest, family: Sequence[Statement], around: Surroundings) -> list[Piece]:
    store, variables = family[0].stmt, nest.variables
    if uses(updates.outline(store.value, variables).expr, variables):
        raise Unproven("it computes with its loop variables")
    values = [x.stmt.value for x in family]
    if len(values) > 1:
        values = [updates.in_standard_order(value, variables) for value in values]
    if len({updates.outline(value, variables) for value in values}) > 1:
        raise Unproven("its statements differ")
    members = [
        Member(x, ((effects.element_of(x.stmt),), updates.moving_loads(value, variables)))
        for x, value in zip(family, values, strict=True)
    ]
    stored = union(nest.touched(x, x.stmt) for x in family)
    touching = (
        nest.touched(x, y) for x in family for y in effects.accesses_to(x.stmt, store.buffer)
    )
    if not stored.apply_range(union(touching).reverse()).is_identity():
        raise Unproven("its iterations depend on each other")
    box = _box_of(nest, members, around)
    output, *loads = box.loads(members[0])
    value = updates.with_loads(values[0], variables, iter(loads))
    axes = sorted(box.axes, key=lambda axis: _stride(output, axis), reverse=True)
    mapped = Elementwise(
        tuple(axes or [_unit_axis()]),
        tirx.BufferStore(store.buffer, value, output.indices, store.span),
    )
    return _guarded(box, [mapped])


def _product(nest: Nest, family: Sequence[Statement], around: Surroundings) -> list[Piece]:
    store, variables = family[0].stmt, nest.variables
    found = [x for x in (updates.read_update(x.stmt, variables) for x in family) if x]
    first, members = found[0], []
    if uses([updates.outline(x, variables).expr for x in (first.a, first.b)], variables):
        raise Unproven("it computes with its loop variables")
    for statement, update in zip(family, found, strict=True):
        in_order = updates.outline(update.a, variables) == updates.outline(first.a, variables)
        sides = (update.a, update.b) if in_order else (update.b, update.a)
        loads = (updates.moving_loads(side, variables) for side in sides)
        members.append(Member(statement, ((effects.element_of(statement.stmt),), *loads)))
    stored = union(nest.touched(x, x.stmt) for x in family)
    _check_operands(nest, family, found, stored)
    box = _box_of(nest, members, around)
    output, *moved = box.loads(members[0])
    remaining = iter(moved)
    a, b = (updates.with_loads(side, variables, remaining) for side in (first.a, first.b))
    axes, extra_depths, swapped = _assign_roles(box, members[0], output)
    _check_axes(box, members[0], stored, axes, around)
    if swapped:
        a, b = b, a
    idle = [x.var for x in box.axes if x not in (*axes, *extra_depths)]
    output, a, b = (substitute(x, dict.fromkeys(idle, index(0))) for x in (output, a, b))
    product = Product(axes, output, first.scale, a, b, store.span)
    copies, product = _with_plain_operands(product, around.temporaries)
    pieces: list[Piece] = [*copies, product]
    for axis in extra_depths:
        loop = counted(axis.var, axis.extent.expr(), nothing())
        pieces = [Control(loop, (tuple(pieces),))]
    return _guarded(box, pieces)


def _check_operands(
    nest: Nest, family: Sequence[Statement], found: Sequence[updates.Multiplication], stored: Any
) -> None:
    buffer = family[0].stmt.buffer
    for statement, update in zip(family, found, strict=True):
        for load in effects.accesses_to([update.a, update.b], buffer):
            if not nest.touched(statement, load).range().is_disjoint(stored.range()):
                raise Unproven(f"its output {buffer.name} is also an operand")
        if uses(update.scale.factors, [buffer]):
            raise Unproven(f"its output {buffer.name} is also an operand")


def _box_of(nest: Nest, members: Sequence[Member], around: Surroundings) -> Box:
    box = find_box(nest, members)
    if uses([axis.extent.expr() for axis in box.axes], around.host_loops):
        raise Unproven(TRIANGULAR)
    return box


def _assign_roles(
    box: Box, like: Member, output: ir.TensorLoad
) -> tuple[tuple[Axis, ...], list[Axis], bool]:
    """The block's axes, the depths left for loops around it, and whether `b` holds the rows."""
    by_role: dict[tuple[bool, ...], list[Axis]] = {}
    for axis in sorted(box.axes, key=lambda axis: _stride(output, axis), reverse=True):
        by_role.setdefault(moved_groups(axis.step, like), []).append(axis)
    if _DEPTH not in by_role:
        raise Unproven("no loop runs along both operands and leaves the output in place")
    depth, row, column = (_take_longest(by_role.get(role, [])) for role in (_DEPTH, _OF_A, _OF_B))
    # The rows are the output's slower axis; a matrix-vector product has rows and no columns.
    swapped = _stride(output, column) > _stride(output, row)
    if swapped:
        row, column = column, row
    left = [axis for axes in by_role.values() for axis in axes if axis.extent.constant != 1]
    batch = [axis for axis in left if uses(output, [axis.var])]
    batch.sort(key=lambda axis: _stride(output, axis), reverse=True)
    return (*batch, row, column, depth), [axis for axis in left if axis not in batch], swapped


def _unit_axis() -> Axis:
    return Axis(tirx.Var("unit", "int32"), Polynomial.of(1))


def _take_longest(axes: list[Axis]) -> Axis:
    if not axes:
        return _unit_axis()
    longest = max(reversed(axes), key=lambda axis: _magnitude(axis.extent))
    axes.remove(longest)
    return longest


def _check_axes(
    box: Box, like: Member, stored: Any, axes: tuple[Axis, ...], around: Surroundings
) -> None:
    *spatial, depth = axes
    elements = stored.reverse().apply_range(box.points)
    for position, axis in reversed(list(enumerate(box.axes))):
        if not moved_groups(axis.step, like)[0]:
            elements = elements.project_out(isl().dim_type.out, position, 1)
    if not elements.is_single_valued():
        raise Unproven("different rows or columns add to one element of its output")
    if all(axis.extent.constant == 1 for axis in spatial) and uses(like.groups, around.host_loops):
        raise Unproven("the loops around it leave no more than a dot product")
    start = len(like.groups[0][0].indices)
    for group in like.groups[1:]:
        stop = start + sum(len(load.indices) for load in group)
        if any(_slides(axis, depth, slice(start, stop)) for axis in spatial):
            raise Unproven("it is a convolution: the rows of one operand overlap")
        start = stop


def _slides(axis: Axis, depth: Axis, operand: slice) -> bool:
    """Whether a step along `axis` takes an operand part of the way along `depth`."""
    step, deeper = axis.step[operand], depth.step[operand]
    if not any(step) or not any(deeper) or 1 in (axis.extent.constant, depth.extent.constant):
        return False
    counts = coordinates(step, [deeper])
    distance = abs(counts[0].constant or 0) if counts else 0
    return 0 < distance < (depth.extent.constant or 2)


def _with_plain_operands(
    product: Product, temporaries: Temporaries
) -> tuple[list[Elementwise], Product]:
    """Compute into temporaries the operands that are more than a load from another buffer."""
    copies, operands = [], []
    for operand in (product.a, product.b):
        if read_factor(operand) is None or uses(operand, [product.output.source]):
            *batch, row, column, depth = product.axes
            axes = [x for x in (*batch, row, depth, column) if uses(operand, [x.var])]
            shape = [tirx.max(axis.extent.expr(), 1) for axis in axes]
            if not temporaries.known_on_entry(shape):
                raise Unproven("an operand must be computed first, and its size is not known")
            buffer = temporaries.add("operand", shape, dtype_of(operand))
            store = tirx.BufferStore(buffer, operand, [axis.var for axis in axes], product.span)
            copies.append(Elementwise(tuple(axes), store))
            operand = effects.element_of(store)
        operands.append(operand)
    return copies, replace(product, a=operands[0], b=operands[1])


def _guarded(box: Box, pieces: list[Piece]) -> list[Piece]:
    if box.guard is None:
        return pieces
    return [Control(tirx.IfThenElse(box.guard, nothing(), None), (tuple(pieces),))]


def _stride(access: ir.TensorLoad, axis: Axis) -> int:
    """About how many elements one step along `axis` moves `access`."""
    stride = 0
    for place, size in zip(subscripts(access), access.source.ty.shape, strict=True):
        step, _ = place.divide(tuple(Polynomial.of(axis.var).atoms))
        stride = stride * (_magnitude(Polynomial.of(size)) + 1) + _magnitude(step)
    return stride


def _magnitude(value: Polynomial) -> int:
    return sum(abs(size) * _RUN_TIME_STRIDE ** len(monomial) for monomial, size in value)
