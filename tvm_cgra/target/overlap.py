"""Falling back on the source's own loops when arguments overlap at run time."""

from __future__ import annotations

import enum
from collections.abc import Callable

from tvm import DataType, ir, tirx

from tvm_cgra import host
from tvm_cgra.ir.build import Bindings, Index, assign, index, loop, scalar, sequence, value_of, when
from tvm_cgra.ir.linear import divide_up, offset_of, simplify
from tvm_cgra.ir.signature import parameters_of, with_parameters
from tvm_cgra.ir.visit import dtype_of, find_all, rewrite, substitute, written_buffers

Address = Callable[[ir.TensorLoad], ir.Expr]
"""The address of an element, as an unsigned integer."""

# Past this many pairs, sorting a table keeps the code's size linear, and its time nearly so.
_MOST_PAIRS_SPELLED_OUT = 64
_SHELL_SORT_GAPS = (701, 301, 132, 57, 23, 10, 4, 1)


class _Column(enum.IntEnum):
    START = 0
    END = enum.auto()
    IS_WRITTEN = enum.auto()


def guard_overlap(fast: tirx.PrimFunc, source: tirx.PrimFunc, address: Address) -> tirx.PrimFunc:
    """A function with the source's parameters that runs `fast` unless that could be wrong.

    `fast` has no blocks. It reorders the source's accesses, so it is right only while nothing that
    is written shares memory with another argument.
    """
    source = host.lower_blocks(source)
    own = parameters_of(source)
    body = _on_parameters_of(source, fast)
    used, written = set(find_all(source.body, tirx.Var)), written_buffers(source.body)
    buffers = [p.var for p in own if p.is_buffer and p.static_data is None and p.var in used]
    buffers.sort(key=lambda buffer: buffer not in written)
    writers = len(written.intersection(buffers))
    if writers and len(buffers) > 1:
        ranges = [(address(_first(buffer)), _bytes(buffer)) for buffer in buffers]
        ranges = [(start, size.astype(start.ty)) for start, size in ranges]
        check, overlap = _any_overlap(ranges, writers)
        body = sequence([*check, tirx.IfThenElse(overlap, source.body, body)])
    return with_parameters(source.with_body(body), [*own, *parameters_of(fast)[len(own) :]])


def _on_parameters_of(source: tirx.PrimFunc, fast: tirx.PrimFunc) -> tirx.Stmt:
    """The body of `fast`, where flat buffers that were reshaped to matrices are flat again."""
    theirs = dict(zip(fast.params, source.params, strict=False))
    flat = {new for new, old in theirs.items() if _rank(new) != _rank(old)}

    def flatten(access: ir.TensorLoad | tirx.BufferStore) -> ir.TensorLoad | tirx.BufferStore:
        if isinstance(access, tirx.BufferStore) and access.buffer in flat:
            return tirx.BufferStore(theirs[access.buffer], access.value, [offset_of(access)])
        if isinstance(access, ir.TensorLoad) and access.source in flat:
            return tirx.BufferLoad(theirs[access.source], [offset_of(access)])
        return access

    body = rewrite(fast.body, (ir.TensorLoad, tirx.BufferStore), flatten)
    return substitute(body, {new: old for new, old in theirs.items() if not new.same_as(old)})


def _rank(var: tirx.Var) -> int:
    return len(getattr(var.ty, "shape", ()))


def _first(buffer: tirx.Var) -> ir.TensorLoad:
    return tirx.BufferLoad(buffer, [index(0) for _ in buffer.ty.shape])


def _bytes(buffer: tirx.Var) -> ir.Expr:
    """From the first element to the end of the last, with a byte to spare for packed ones."""
    last = tirx.BufferLoad(buffer, [size.astype("int32") - 1 for size in buffer.ty.shape])
    elements = simplify(offset_of(last) + 1)
    bits = DataType(dtype_of(buffer)).bits
    if dtype_of(buffer) != "bool" and bits < 8:
        return divide_up(elements * bits, 8) + (1 if buffer.ty.strides else 0)
    return elements * max(bits // 8, 1)


def _meet(first: tuple[ir.Expr, ir.Expr], second: tuple[ir.Expr, ir.Expr]) -> ir.Expr:
    """One unsigned comparison: whether the distance between two ranges is within their sizes."""
    (start, size), (other_start, other_size) = first, second
    slack = size - tirx.const(1, size.ty)
    return tirx.LT(tirx.Add(tirx.Sub(start, other_start), slack), tirx.Add(slack, other_size))


def _any_overlap(
    ranges: list[tuple[ir.Expr, ir.Expr]], writers: int
) -> tuple[list[tirx.Stmt], ir.Expr]:
    """Statements to run, and whether one of the first `writers` ranges then meets a later one."""
    if writers * len(ranges) <= _MOST_PAIRS_SPELLED_OUT:
        pairs = [
            (one, other) for i, one in enumerate(ranges[:writers]) for other in ranges[i + 1 :]
        ]
        return [], tirx.any(*(_meet(*pair) for pair in pairs))
    dtype = dtype_of(ranges[0][0])
    table = tirx.decl_buffer((len(ranges), len(_Column)), dtype, "argument_ranges")
    fill = [
        _set_row(table, row, [start, tirx.Add(start, size), tirx.const(int(row < writers), dtype)])
        for row, (start, size) in enumerate(ranges)
    ]
    found = scalar("overlap")
    setup = [tirx.AllocBuffer(table), tirx.AllocBuffer(found), assign(found, 0), *fill]
    sort = [_sort_pass(table, gap) for gap in _SHELL_SORT_GAPS if gap < len(ranges)]
    return [*setup, *sort, _sweep(table, found)], tirx.NE(value_of(found), index(0))


def _row(table: tirx.Var, row: Index) -> list[ir.Expr]:
    return [tirx.BufferLoad(table, [index(row), index(int(column))]) for column in _Column]


def _set_row(table: tirx.Var, row: Index, values: list[ir.Expr]) -> tirx.Stmt:
    return sequence(
        tirx.BufferStore(table, value, [index(row), index(column)])
        for column, value in enumerate(values)
    )


def _sort_pass(table: tirx.Var, gap: int) -> tirx.Stmt:
    """Order the rows that are `gap` apart by their starts."""

    def insert(step: ir.Expr) -> tirx.Stmt:
        names, place = Bindings(), scalar("place")
        held = [names.name("held", value) for value in _row(table, step + gap)]
        at = value_of(place)
        earlier_start = _row(table, tirx.max(at - gap, 0))[_Column.START]
        shift = sequence([_set_row(table, at, _row(table, at - gap)), assign(place, at - gap)])
        return names.before(
            tirx.AllocBuffer(place),
            assign(place, step + gap),
            tirx.While(tirx.And(at >= gap, held[_Column.START] < earlier_start), shift),
            _set_row(table, at, held),
        )

    return loop("unsorted", table.ty.shape[0] - gap, insert)


def _sweep(table: tirx.Var, found: tirx.Var) -> tirx.Stmt:
    """Set `found` if a sorted range starts inside an earlier one, and either is written."""
    any_end, written_end = (scalar(name, dtype_of(table)) for name in ("any_end", "written_end"))
    zero = tirx.const(0, dtype_of(table))

    def visit(row: ir.Expr) -> tirx.Stmt:
        start, end, is_written = _row(table, row)

        def extend(furthest: tirx.Var) -> tirx.Stmt:
            return assign(furthest, tirx.Max(value_of(furthest), end))

        def check(furthest: tirx.Var) -> tirx.Stmt:
            return when(start < value_of(furthest), assign(found, 1))

        if_written = sequence([check(any_end), extend(written_end)])
        by_kind = tirx.IfThenElse(tirx.NE(is_written, zero), if_written, check(written_end))
        return sequence([by_kind, extend(any_end)])

    ends = [stmt for v in (any_end, written_end) for stmt in (tirx.AllocBuffer(v), assign(v, zero))]
    return sequence([*ends, loop("argument", table.ty.shape[0], visit)])
