"""Building blocks whose declared reads and writes are true."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import ir, s_tir, tirx

from tvm_cgra.ir.visit import distinct, find_all


def point_block(
    name: str,
    axes: Sequence[tirx.IterVar],
    body: tirx.Stmt,
    init: tirx.Stmt | None = None,
    annotations: Any = None,
    span: ir.Span | None = None,
) -> s_tir.SBlock:
    """A block without loops, which touches the elements that its statements name."""

    def regions(accesses: list[ir.TensorLoad]) -> list[ir.TensorRegion]:
        return [
            tirx.BufferRegion(access.source, [_point(subscript) for subscript in access.indices])
            for access in distinct(accesses)
        ]

    stores = find_all([body, init], tirx.BufferStore)
    reads = regions(find_all([body, init], ir.TensorLoad))
    writes = regions([tirx.BufferLoad(store.buffer, store.indices) for store in stores])
    return s_tir.SBlock(list(axes), reads, writes, name, body, init, None, None, annotations, span)


def scope_block(
    name: str,
    body: tirx.Stmt,
    allocated: Sequence[tirx.Var] = (),
    axes: Sequence[tirx.IterVar] = (),
) -> s_tir.SBlock:
    """A block that may touch all of each outer buffer that `body` touches."""
    inner = set(allocated)
    for block in find_all(body, s_tir.SBlock):
        inner |= {*block.alloc_buffers, *(match.buffer for match in block.match_buffers)}

    def regions(buffers: list[tirx.Var]) -> list[ir.TensorRegion]:
        return [whole_region(each) for each in dict.fromkeys(buffers) if each not in inner]

    reads = regions([load.source for load in find_all(body, ir.TensorLoad)])
    writes = regions([store.buffer for store in find_all(body, tirx.BufferStore)])
    return s_tir.SBlock(list(axes), reads, writes, name, body, None, list(allocated))


def whole_region(buffer: tirx.Var) -> ir.TensorRegion:
    return tirx.BufferRegion(buffer, [ir.Range(size) for size in buffer.ty.shape])


def with_body(loop: tirx.For, body: tirx.Stmt, **changes: Any) -> tirx.For:
    """`loop` around another body, with any of its other fields changed too."""
    fields = ("loop_var", "min", "extent", "kind", "thread_binding", "annotations", "step", "span")
    return tirx.For(body=body, **{name: getattr(loop, name) for name in fields} | changes)


def _point(subscript: ir.Expr) -> ir.Range:
    return ir.Range.from_min_extent(subscript, tirx.const(1, subscript.ty.dtype))
