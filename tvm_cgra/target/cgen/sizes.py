"""How many bytes buffers take, where extents may be run-time values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from tvm import ir, tirx
from tvm.sym import Analyzer, IntervalSet

from tvm_cgra.errors import CgraError
from tvm_cgra.host.buffers import flat_size
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import cast, scalar_type, type_of
from tvm_cgra.ir.build import index
from tvm_cgra.ir.visit import constant_of, find_all, location_of, substitute


@dataclass(frozen=True, eq=False)
class Size:
    """The product of some extents, in elements of some bits. A negative extent counts as 0."""

    extents: tuple[ir.Expr, ...]
    bits: int

    @staticmethod
    def of(buffer: tirx.Var) -> Size:
        kind, layout = type_of(buffer), buffer.ty
        bits = kind.bits if kind.is_packed else max(8, scalar_type(kind.carrier).bits)
        is_compact = not layout.strides and constant_of(layout.elem_offset) == 0
        return Size(tuple(layout.shape) if is_compact else (flat_size(buffer),), bits)

    @property
    def is_constant(self) -> bool:
        return not find_all(self.extents, tirx.Var)

    def most_bytes(self, ranges: Ranges) -> int:
        count = math.prod(max(0, ranges.of(extent)[1]) for extent in self.extents)
        return (count * self.bits + 7) // 8

    def bytes_for(self, values: Mapping[tirx.Var, int]) -> int:
        """The size at these values of its variables. Those not given are taken as 0."""
        known = {var: values.get(var, 0) for var in find_all(self.extents, tirx.Var)}
        literals = {var: tirx.const(value, var.ty.dtype) for var, value in known.items()}
        return Size(_folded(self.extents, literals), self.bits).most_bytes(Ranges())

    def expression(self) -> ir.Expr:
        count = index(1)
        for extent in self.extents:
            count = count * tirx.max(cast("int32", extent), 0)
        return count * (self.bits // 8) if self.bits >= 8 else (count + 1) // 2


def temporary_sizes(
    body: tirx.Stmt, arguments: Set[tirx.Var], largest_bound: int
) -> dict[tirx.Var, int | list[Size]]:
    """For each temporary, its most bytes or else its sizes in terms of `arguments`.

    A run-time size counts as bounded up to `largest_bound`. There is a size for each place that
    allocates the buffer.
    """
    ranges = Ranges()
    definitions: dict[tirx.Var, tirx.Bind | tirx.For] = {}
    found: dict[tirx.Var, list[tuple[Size, int | None]]] = {}
    for stmt, _ in ranges.walk(body):
        if isinstance(stmt, tirx.Bind | tirx.For):
            definitions[stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var] = stmt
        elif isinstance(stmt, tirx.AllocBuffer):
            size = Size.of(stmt.buffer)
            most: int | None = size.most_bytes(ranges)
            if not size.is_constant and size.most_bytes(ranges) > largest_bound:
                extents = tuple(_greatest(extent, definitions) for extent in size.extents)
                size, most = Size(extents, size.bits), None
                _require_known(stmt, size, arguments)
            found.setdefault(stmt.buffer, []).append((size, most))
    return {buffer: _combine(places) for buffer, places in found.items()}


def _combine(places: list[tuple[Size, int | None]]) -> int | list[Size]:
    if all(most is not None for _, most in places):
        return max(most or 0 for _, most in places)
    return [size if most is None else Size((index(most),), 8) for size, most in places]


def _folded(
    extents: tuple[ir.Expr, ...], values: Mapping[tirx.Var, ir.Expr]
) -> tuple[ir.Expr, ...]:
    analyzer = Analyzer()
    return tuple(analyzer.simplify(substitute(extent, values)) for extent in extents)


def _greatest(expr: ir.Expr, definitions: Mapping[tirx.Var, tirx.Bind | tirx.For]) -> ir.Expr:
    """An upper bound on `expr` without the function's own variables, where there is one."""
    analyzer = Analyzer()
    for var, definition in reversed(list(definitions.items())):
        if var not in set(find_all(expr, tirx.Var)):
            continue
        if isinstance(definition, tirx.Bind):
            expr = analyzer.simplify(substitute(expr, {var: definition.value}))
        else:
            values = IntervalSet(definition.min, definition.min + definition.extent - 1)
            expr = analyzer.int_set(expr, {var: values}).max_value
    return expr


def _require_known(allocation: tirx.AllocBuffer, size: Size, arguments: Set[tirx.Var]) -> None:
    if not arguments >= set(find_all(size.extents, tirx.Var)):
        buffer = allocation.buffer
        raise CgraError(
            f"the size of the temporary {buffer.name} does not follow from the function's scalar "
            "arguments and sizes, so no memory can be set aside for it: there is no heap",
            location_of(allocation) or location_of(buffer),
        )
