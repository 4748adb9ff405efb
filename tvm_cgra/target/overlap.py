"""Falling back on the source's own loops when arguments overlap at run time."""

from __future__ import annotations

from collections.abc import Callable

from tvm import DataType, ir, tirx

from tvm_cgra import host
from tvm_cgra.ir.build import assign, index, loop, scalar, sequence, value_of, when
from tvm_cgra.ir.linear import divide_up, offset_of, simplify
from tvm_cgra.ir.signature import parameters_of, with_parameters
from tvm_cgra.ir.visit import dtype_of, find_all, rewrite, substitute, written_buffers

Address = Callable[[ir.TensorLoad], ir.Expr]
"""The address of an element, as an unsigned integer."""

# Past this many pairs, a loop over a table keeps the code's size linear.
_MOST_PAIRS_SPELLED_OUT = 64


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
    table = tirx.decl_buffer((len(ranges), 2), dtype_of(ranges[0][0]), "argument_ranges")
    found = scalar("overlap")
    fill = [
        tirx.BufferStore(table, value, [index(row), index(column)])
        for row, pair in enumerate(ranges)
        for column, value in enumerate(pair)
    ]

    def entry(row: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return tirx.BufferLoad(table, [row, index(0)]), tirx.BufferLoad(table, [row, index(1)])

    def against_later(row: ir.Expr) -> tirx.Stmt:
        return loop(
            "other",
            len(ranges) - 1 - row,
            lambda step: when(_meet(entry(row), entry(row + 1 + step)), assign(found, 1)),
        )

    setup = [tirx.AllocBuffer(table), tirx.AllocBuffer(found), assign(found, 0), *fill]
    return [*setup, loop("written", writers, against_later)], tirx.NE(value_of(found), index(0))
