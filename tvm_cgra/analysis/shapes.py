"""Making subscripts fit a product: flat where a view cuts across rows, and else a matrix's."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tvm import ir, s_tir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.polynomial import Atom, Polynomial, subscripts
from tvm_cgra.ir.blocks import whole_region
from tvm_cgra.ir.build import index
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, rewrite

_Ranges = Mapping[Atom, tuple[int, int]]
"""The first and last value of each variable whose bounds are constants."""
_ACCESSES = (ir.TensorLoad, tirx.BufferStore)


def join_subscripts(body: tirx.Stmt, params: effects.Buffers) -> tirx.Stmt:
    """Address as `A[0, ..., offset]` each parameter whose subscripts only take an offset apart.

    That is how a view of another shape arrives, and the offset is linear where its parts are not.
    """
    divided: dict[tirx.Var, set[Atom]] = {}
    needed: set[Atom] = set()
    for access in find_all(body, _ACCESSES):
        buffer, dividends = effects.buffer_of(access), _dividends(access.indices)
        is_compact = buffer in params and not buffer.ty.strides
        if dividends and is_compact and not _dividends(_offset(access)):
            divided.setdefault(buffer, set()).update(dividends)
        else:
            needed |= dividends
    # The parts of a fused loop's counter are the product's axes, if any access needs them apart.
    joined = {buffer for buffer, dividends in divided.items() if needed.isdisjoint(dividends)}

    def join(access: effects.Access) -> effects.Access:
        buffer = effects.buffer_of(access)
        if buffer not in joined:
            return access
        return _moved(access, buffer, [*[index(0)] * (len(access.indices) - 1), _offset(access)])

    return rewrite(body, _ACCESSES, join) if joined else body


def _dividends(root: Any) -> set[Atom]:
    return {Atom(node.a) for node in find_all(root, (tirx.FloorDiv, tirx.FloorMod))}


def _offset(access: effects.Access) -> ir.Expr:
    """An element's place in a compact buffer. Quotients and their remainders recombine."""
    offset = Polynomial()
    for place, size in zip(subscripts(access), effects.buffer_of(access).ty.shape, strict=True):
        offset = offset * Polynomial.of(size) + place
    while parts := [atom for atom in offset.atoms if isinstance(atom.expr, tirx.FloorMod)]:
        part = parts[0].expr
        whole = Polynomial.of(tirx.FloorDiv(part.a, part.b)) * Polynomial.of(part.b)
        weight, rest = offset.divide((parts[0],))
        offset = rest + weight * (Polynomial.of(part.a) - whole)
    return offset.expr()


def _moved(access: effects.Access, buffer: tirx.Var, place: Any) -> effects.Access:
    if isinstance(access, ir.TensorLoad):
        return tirx.BufferLoad(buffer, place, access.span)
    return tirx.BufferStore(buffer, access.value, place, access.span)


def recover_matrices(func: tirx.PrimFunc, products: Collection[str]) -> tirx.PrimFunc:
    """Reshape each flat parameter of a product whose every access stays within a row."""
    if effects.impure_calls(func.body):
        return func
    blocks = find_all(func.body, s_tir.SBlock)
    ranges = _ranges(func, blocks)
    widths: dict[tirx.Var, int] = {}
    for block in blocks:
        for access in find_all(block.body, _ACCESSES) if block.name_hint in products else []:
            steps = [step for place in subscripts(access) for atoms, step in place if atoms]
            if len(access.indices) == 1 and len(steps) == 2 and min(steps) == 1 < max(steps):
                widths.setdefault(effects.buffer_of(access), max(steps))
    for access in find_all(func.body, _ACCESSES) if widths else []:
        buffer = effects.buffer_of(access)
        if buffer in widths and _row_and_column(access.indices[0], widths[buffer], ranges) is None:
            del widths[buffer]
    matrices = {}
    for flat in filter(widths.__contains__, func.params):
        layout, size = flat.ty, constant_of(flat.ty.shape[0])
        is_compact = not layout.strides and constant_of(layout.elem_offset) == 0
        if size and is_compact and size % widths[flat] == 0:
            shape = (size // widths[flat], widths[flat])
            matrices[flat] = tirx.decl_buffer(
                shape,
                dtype_of(flat),
                flat.name,
                data_alignment=layout.data_alignment,
                span=flat.span,
            )

    def reshaped(node: Any) -> Any:
        flat = effects.buffer_of(node)
        if flat not in matrices:
            return node
        is_region = isinstance(node, ir.TensorRegion)
        subscript = node.region[0].min if is_region else node.indices[0]
        place = _row_and_column(subscript, widths[flat], ranges)
        if is_region:
            if place is None or constant_of(node.region[0].extent) != 1:
                return whole_region(matrices[flat])
            points = [ir.Range.from_min_extent(position, 1) for position in place]
            return tirx.BufferRegion(matrices[flat], points)
        return _moved(node, matrices[flat], place)

    if not matrices:
        return func
    body = rewrite(func.body, (*_ACCESSES, ir.TensorRegion), reshaped)
    params = [matrices.get(param, param) for param in func.params]
    return tirx.PrimFunc(params, body, func.ret_type, func.attrs, func.span)


def _ranges(func: tirx.PrimFunc, blocks: list[s_tir.SBlock]) -> _Ranges:
    spans = [(loop.loop_var, loop) for loop in find_all(func.body, tirx.For)]
    spans += [(axis.var, axis.dom) for block in blocks for axis in block.iter_vars]
    known = ((var, constant_of(span.min), constant_of(span.extent)) for var, span in spans)
    return {
        Atom(var): (low, low + size - 1) for var, low, size in known if low is not None and size
    }


def _row_and_column(subscript: ir.Expr, width: int, ranges: _Ranges) -> list[ir.Expr] | None:
    place = Polynomial.of(subscript)
    row = Polynomial(
        (atoms, step // width) for atoms, step in place if not atoms or step % width == 0
    )
    column = place - row * width
    low = high = 0
    for atoms, step in column:
        if atoms and (len(atoms) > 1 or atoms[0] not in ranges):
            return None
        ends = [step * end for end in (ranges[atoms[0]] if atoms else (1,))]
        low, high = low + min(ends), high + max(ends)
    return [row.expr(), column.expr()] if low >= 0 and high < width else None
