"""Tensorizing a product onto the emulated DPAS built-ins.

None of TVM's primitives takes a scale out of a block, and `reindex` and `pad_einsum` lose the
output's first value where a block has no init. So the primitive records its decision in the trace,
and `apply_dpas` carries it out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import DataType, ir, s_tir, tirx

from tvm_cgra.analysis.contraction import Contraction, read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.host.scalars import cast
from tvm_cgra.ir.build import Index, index, loop, nothing, sequence, when
from tvm_cgra.ir.visit import (
    constant_of,
    dtype_of,
    location_of,
    substitute,
)
from tvm_cgra.schedules.marks import NestMark
from tvm_cgra.target.intrinsics import Form, intrinsic_name
from tvm_cgra.target.intrinsics.tile import (
    Matrix,
    local_matrix,
    opaque_block,
    product_nest,
    tile_function,
)
from tvm_cgra.target.legality import Diagnosis, Intrinsic, Table, table_for
from tvm_cgra.target.legality.rows import dtype_holding

__all__ = ["apply_dpas", "dpas_intrinsics", "tensorize_dpas"]

_MARK = NestMark("tensorize_dpas", "dpas.target")

_Values = dict[tirx.Var, ir.Expr]


def tensorize_dpas(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV, table: Table) -> list[str]:
    """Compute a product with the built-ins of a DPAS table, and return their names.

    Before:

        for i, j, k in grid(M, N, K):
            C[i, j] += A[i, k] * B[k, j]

    After `apply_dpas`, with zeros past the edges of every tile:

        for io, jo in grid(ceil(M / m), ceil(N / n)):
            c = tile of C
            for ko in range(ceil(K / k)):
                a, b = tiles of A and B
                builtin(c, a, b)
            tile of C = c

    A scale goes into `a` where that has C's type. Otherwise `c` starts at zero and `scale * c` is
    added to C. A product that the table does not take raises `ScheduleError` and changes nothing.
    """
    intrinsics = dpas_intrinsics(sch.get(block), table)
    _MARK.put(sch, block, table.name)
    return [intrinsic.name for intrinsic in intrinsics]


def dpas_intrinsics(block: s_tir.SBlock, table: Table) -> list[Intrinsic]:
    """The built-ins that a product block resolves to, tallest first."""
    return [band.intrinsic for band in _bands(block, table)]


def apply_dpas(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Rewrite every product that `tensorize_dpas` chose."""

    def tiled(block: s_tir.SBlock, target: str) -> tirx.Stmt:
        bands = _bands(block, table_for(str(target)))
        return _Tiling(block, read_contraction(block)).statement(bands)

    return _MARK.replace_nests(func, tiled)


@dataclass(frozen=True, eq=False)
class _Band:
    """Consecutive tiles of rows that use one built-in."""

    intrinsic: Intrinsic
    first_row: int
    tiles: Index


def _bands(block: s_tir.SBlock, table: Table) -> list[_Band]:
    """The tallest tile for most rows, and for the rest the shortest that holds them."""
    if not table.subgroups:
        raise ScheduleError(f"tensorize_dpas: the {table.name} target has no DPAS built-ins")
    product = read_contraction(block)

    def resolve(m: int) -> Intrinsic:
        found = table.resolve_product(
            m=m, a=product.a.element, b=product.b.element, accumulator=dtype_of(product.output)
        )
        if isinstance(found, Diagnosis):
            message = f"tensorize_dpas: in block '{block.name_hint}', {found}"
            raise ScheduleError(message, location_of(block))
        return found

    heights = sorted(tile.m for tile in table.tiles)
    tallest = resolve(heights[-1])
    if any(constant_of(axis.dom.extent) == 0 for axis in block.iter_vars):
        return []
    rows = _extent(product.row)
    if isinstance(rows, int) and 0 < (rest := rows % tallest.m) <= tallest.m // 2:
        last = _Band(resolve(next(m for m in heights if m >= rest)), rows - rest, 1)
        return [_Band(tallest, 0, rows // tallest.m), last] if rows > rest else [last]
    return [_Band(tallest, 0, _tile_count(rows, tallest.m))]


@dataclass(frozen=True, eq=False)
class _Tiling:
    """Builds the tiled nest of one product. `at` holds the values of the block's iterators."""

    block: s_tir.SBlock
    product: Contraction

    def statement(self, bands: list[_Band]) -> tirx.Stmt:
        def batches(axes: tuple[tirx.IterVar, ...], at: _Values) -> tirx.Stmt:
            if not axes:
                return sequence(self._band(band, at) for band in bands)
            return loop(
                "batch", _extent(axes[0]), lambda b: batches(axes[1:], at | _placed(axes[0], b))
            )

        # Without the test, an infinite scale would turn an empty sum into NaN.
        return when(_extent(self.product.depth) > 0, batches(self.product.batch, {}))

    def _band(self, band: _Band, at: _Values) -> tirx.Stmt:
        intrinsic = band.intrinsic

        def row_of_tiles(io: ir.Expr) -> tirx.Stmt:
            row = band.first_row + io * intrinsic.m
            count = _tile_count(_extent(self.product.column), intrinsic.n)
            return loop("jo", count, lambda jo: self._tile(intrinsic, at, row, jo * intrinsic.n))

        return loop("io", band.tiles, row_of_tiles)

    def _tile(self, intrinsic: Intrinsic, at: _Values, row: Index, column: Index) -> tirx.Stmt:
        product, k = self.product, intrinsic.k or 1
        a = _operand_tile("A_tile", [intrinsic.m, k], intrinsic.a)
        b = _operand_tile("B_tile", [k, intrinsic.n], intrinsic.b)
        c = local_matrix("C_tile", [intrinsic.m, intrinsic.n], intrinsic.accumulator)
        rows, columns = _Span(product.row, row), _Span(product.column, column)
        factor, scale = product.a.load, product.scale
        if scale is not None and a.element == c.element:
            # Sums of 16-bit floats then round, and overflow, as the source's do.
            factor, scale = tirx.Mul(scale, product.a.value), None

        def step(ko: ir.Expr) -> tirx.Stmt:
            depth = _Span(product.depth, ko * k)
            return sequence(
                [
                    _filled(a, factor, rows, depth, at),
                    _filled(b, product.b.load, depth, columns, at),
                    _tensorized(intrinsic, a, b, c),
                ]
            )

        def initialise(i: ir.Expr, j: ir.Expr, here: _Values) -> tirx.Stmt:
            return substitute(self.block.init, here)

        def write_back(i: ir.Expr, j: ir.Expr, here: _Values) -> tirx.Stmt:
            value = c.load(i, j)
            if scale is not None:
                value = tirx.Add(product.output, tirx.Mul(scale, value))
            store = tirx.BufferStore(product.output.source, value, product.output.indices)
            return substitute(store, here)

        body = [
            nothing() if self.block.init is None else _inside(c, rows, columns, at, initialise),
            _filled(c, product.output, rows, columns, at) if scale is None else _zeroed(c),
            loop("ko", _tile_count(_extent(product.depth), k), step),
            _inside(c, rows, columns, at, write_back),
        ]
        return opaque_block(f"{self.block.name_hint}_tile", sequence(body), [a, b, c])


@dataclass(frozen=True, eq=False)
class _Span:
    """One side of a tile: the product's axis, and where on it the tile starts."""

    axis: tirx.IterVar | None
    start: Index


def _inside(
    tile: Matrix,
    rows: _Span,
    columns: _Span,
    at: _Values,
    body: Callable[[ir.Expr, ir.Expr, _Values], tirx.Stmt],
) -> tirx.Stmt:
    """`body` for each element of a tile that lies within the product."""

    def element(i: ir.Expr, j: ir.Expr) -> tirx.Stmt:
        row, column = rows.start + i, columns.start + j
        here = at | _placed(rows.axis, row) | _placed(columns.axis, column)
        within = when(column < _extent(columns.axis), body(i, j, here))
        return when(row < _extent(rows.axis), within)

    return tile.each(element)


def _zeroed(tile: Matrix) -> tirx.Stmt:
    return tile.each(lambda i, j: tile.store(i, j, tirx.const(0, dtype_of(tile.buffer))))


def _filled(tile: Matrix, value: ir.Expr, rows: _Span, columns: _Span, at: _Values) -> tirx.Stmt:
    """Both factors are zero past K, so padding never multiplies a real infinity."""

    def copy(i: ir.Expr, j: ir.Expr, here: _Values) -> tirx.Stmt:
        return tile.store(i, j, cast(dtype_of(tile.buffer), substitute(value, here)))

    return sequence([_zeroed(tile), _inside(tile, rows, columns, at, copy)])


def _operand_tile(name: str, shape: list[int], element: str) -> Matrix:
    """TVM cannot address half a byte, so each 4-bit value waits in a byte until it is packed."""
    dtype = dtype_holding(element)
    stored = dtype if DataType(dtype).bits >= 8 else "int8"
    return Matrix(local_matrix(name, shape, stored).buffer, dtype)


def _tensorized(intrinsic: Intrinsic, a: Matrix, b: Matrix, c: Matrix) -> tirx.Stmt:
    """The product of three tiles, through TVM's `tensorize`, which checks it."""
    of_a, of_b, of_c = (Form(dtype_of(tile.buffer), "local") for tile in (a, b, c))
    sch = s_tir.Schedule(tile_function(a, b, c, product_nest("dpas", a, b, c)))
    outermost = sch.get_loops(sch.get_sblock("dpas"))[0]
    sch.tensorize(outermost, intrinsic_name(intrinsic, a=of_a, b=of_b, c=of_c))
    return sch.mod["main"].body.block.body


def _extent(axis: tirx.IterVar | None) -> Index:
    if axis is None:
        return 1
    known = constant_of(axis.dom.extent)
    return cast("int32", axis.dom.extent) if known is None else known


def _tile_count(extent: Index, size: int) -> Index:
    return (extent + (size - 1)) // size


def _placed(axis: tirx.IterVar | None, position: Index) -> _Values:
    if axis is None:
        return {}
    return {axis.var: axis.dom.min + cast(dtype_of(axis.var), index(position))}
