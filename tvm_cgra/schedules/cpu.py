"""Blocking a product for the processor that runs the compiler.

TVM will not thread or vectorise a reduction that has no init, nor pad one without losing the
output's first value. So the primitive records the tile in the trace, and `apply_cpu_blocking`
builds its loops.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import DataType, ir, s_tir, tirx
from tvm.target import codegen
from tvm.tirx import ForKind

from tvm_cgra.analysis.contraction import Contraction, read_contraction
from tvm_cgra.host.llvm import native_target
from tvm_cgra.ir.build import Bindings, Index, index, nothing, sequence, when
from tvm_cgra.ir.linear import coefficient, divide, divide_up, smallest, stride_of
from tvm_cgra.ir.visit import constant_of, dtype_of, substitute
from tvm_cgra.schedules.marks import NestMark

__all__ = ["apply_cpu_blocking", "block_for_cpu"]

_MARK = NestMark("block_for_cpu", "cpu.tile")
_SHAPES = {32: [(6, 4), (8, 3), (12, 2)], 16: [(6, 2), (4, 3)]}
"""By the number of vector registers, the rows and vectors of the tiles that fill them."""
_MACS_WORTH_THREADS = 1 << 17
_CACHE_LINE = 16
"""In elements of 4 bytes."""

_Place = dict[tirx.Var, ir.Expr]


def block_for_cpu(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> None:
    """Compute a product in tiles that stay in this machine's vector registers.

    Before:

        for i, j, k in grid(M, N, K):
            C[i, j] += alpha * A[i, k] * B[k, j]

    After `apply_cpu_blocking`, with zeros past the edges of the packed operands:

        parallel: rows[i, k] = alpha * A[i, k]
        parallel: panels[j // n, k, j % n] = B[k, j]
        parallel for jo, io in grid(ceil(N / n), ceil(M / m)):
            tile = tile of C
            for k in range(K):
                unrolled, vectorised: tile[i, j] += rows[io * m + i, k] * panels[jo, k, j]
            tile of C = tile

    Each element's terms are added in the source's order.
    """
    product = read_contraction(sch.get(block))
    target = native_target()
    vector_bits = codegen.llvm_get_vector_width(target)
    is_x86 = target.attrs["mtriple"].startswith("x86")
    registers = 16 if is_x86 and vector_bits < 512 else 32
    lanes = vector_bits // max(DataType(dtype_of(product.output)).bits, 8)

    def padded_size(shape: tuple[int, int]) -> int:
        sides = ((product.row, shape[0]), (product.column, shape[1] * lanes))
        known = [(constant_of(_extent(axis)), side) for axis, side in sides]
        return math.prod(-(-size // side) * side for size, side in known if size is not None)

    # A squarer tile loads less, which is worth a little padding.
    least = min(map(padded_size, _SHAPES[registers]))
    rows, vectors = next(s for s in _SHAPES[registers] if padded_size(s) <= least * 1.03)
    _MARK.put(sch, block, [rows, vectors, lanes])


def apply_cpu_blocking(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Rewrite every product that `block_for_cpu` chose."""

    def build(block: s_tir.SBlock, tile: Sequence[Any]) -> tirx.Stmt:
        rows, vectors, lanes = map(int, tile)
        return _Blocking(block, read_contraction(block), rows, vectors, lanes).statement()

    return _MARK.replace_nests(func, build)


@dataclass(frozen=True, eq=False)
class _Blocking:
    """Builds the nest of one product. `at` holds the values of the block's iterators."""

    block: s_tir.SBlock
    product: Contraction
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def sizes(self) -> list[ir.Expr]:
        """M, N and K."""
        return [*map(_extent, (self.product.row, self.product.column, self.product.depth))]

    def statement(self) -> tirx.Stmt:
        m, n, k = self.sizes
        # The longer rows keep those of a tile out of each other's cache sets.
        rows = self._buffer("rows", [divide_up(m, self.rows) * self.rows, k + _CACHE_LINE])
        panels = self._buffer("panels", [divide_up(n, self.columns), k, self.columns])

        def one_batch(at: _Place) -> tirx.Stmt:
            packing = [self._pack_rows(rows, at), self._pack_panels(panels, at)]
            return sequence([*packing, self._tiles(rows, panels, at)])

        batches = _over(self.product.batch, {}, one_batch)
        blocked = sequence([tirx.AllocBuffer(rows), tirx.AllocBuffer(panels), batches])
        in_order = _over(self.block.iter_vars, {}, self._one_term)
        guarded = when(self._elements_are_distinct(), blocked, in_order)
        return when(smallest(m, n, k) > 0, guarded)

    def _buffer(self, name: str, shape: list[Index], scope: str = "global.packed") -> tirx.Var:
        return tirx.decl_buffer(shape, dtype_of(self.product.output), name, scope=scope)

    def _threaded(self, name: str, extent: Index, body: Callable[[ir.Expr], Any]) -> tirx.Stmt:
        macs = math.prod(constant_of(size) or _MACS_WORTH_THREADS for size in self.sizes)
        kind = ForKind.PARALLEL if macs >= _MACS_WORTH_THREADS else ForKind.SERIAL
        return _loop(name, extent, body, kind)

    def _pack_rows(self, rows: tirx.Var, at: _Place) -> tirx.Stmt:
        product, (m, _, depth) = self.product, self.sizes
        value = product.a.value
        value = value if product.scale is None else tirx.Mul(product.scale, value)

        def row(i: ir.Expr) -> tirx.Stmt:
            def copy(k: ir.Expr) -> tirx.Stmt:
                here = at | _placed(product.row, i) | _placed(product.depth, k)
                return tirx.BufferStore(rows, substitute(value, here), [i, k])

            clear = _loop("k", depth, lambda k: _clear(rows, [i, k]))
            return when(i < m, _loop("k", depth, copy), clear)

        return self._threaded("i", rows.ty.shape[0], row)

    def _pack_panels(self, panels: tirx.Var, at: _Place) -> tirx.Stmt:
        product, (_, n, depth) = self.product, self.sizes

        def step(jo: ir.Expr, k: ir.Expr) -> tirx.Stmt:
            def copy(j: ir.Expr) -> tirx.Stmt:
                column = jo * self.columns + j
                here = at | _placed(product.column, column) | _placed(product.depth, k)
                return tirx.BufferStore(panels, substitute(product.b.value, here), [jo, k, j])

            return self._across(n - jo * self.columns, copy, lambda j: _clear(panels, [jo, k, j]))

        count = panels.ty.shape[0]
        return self._threaded("jo", count, lambda jo: _loop("k", depth, lambda k: step(jo, k)))

    def _tiles(self, rows: tirx.Var, panels: tirx.Var, at: _Place) -> tirx.Stmt:
        down, across = divide_up(self.sizes[0], self.rows), panels.ty.shape[0]

        def tile(number: ir.Expr) -> tirx.Stmt:
            names = Bindings()
            top = names.name("top", tirx.truncmod(number, down) * self.rows)
            jo = names.name("jo", divide(number, down))
            return names.before(self._tile(rows, panels, at, top, jo))

        return self._threaded("tile", down * across, tile)

    def _tile(
        self, rows: tirx.Var, panels: tirx.Var, at: _Place, top: ir.Expr, jo: ir.Expr
    ) -> tirx.Stmt:
        product, (m, n, depth) = self.product, self.sizes
        output, left = product.output, jo * self.columns
        tile = self._buffer("tile", [self.rows, self.columns], "local")

        def within_output(body: Callable[[list[ir.Expr], _Place], tirx.Stmt]) -> tirx.Stmt:
            def element(i: ir.Expr, j: ir.Expr) -> tirx.Stmt:
                here = at | _placed(product.row, top + i) | _placed(product.column, left + j)
                return body([i, j], here)

            def row(i: ir.Expr) -> tirx.Stmt:
                return self._across(n - left, lambda j: element(i, j), lambda _: nothing())

            return _loop("i", smallest(self.rows, m - top), row)

        def load(place: list[ir.Expr], here: _Place) -> tirx.Stmt:
            return substitute(tirx.BufferStore(tile, output, place), here)

        def store(place: list[ir.Expr], here: _Place) -> tirx.Stmt:
            value = tirx.BufferLoad(tile, place)
            return substitute(tirx.BufferStore(output.source, value, output.indices), here)

        def update(k: ir.Expr, i: ir.Expr, j: ir.Expr) -> tirx.Stmt:
            term = tirx.Mul(rows[top + i, k], panels[jo, k, j])
            return tirx.BufferStore(tile, tirx.Add(tile[i, j], term), [i, j])

        init = self.block.init
        return sequence(
            [
                tirx.AllocBuffer(tile),
                self._in_registers(lambda i, j: _clear(tile, [i, j])),
                nothing()
                if init is None
                else within_output(lambda _, here: substitute(init, here)),
                within_output(load),
                _loop("k", depth, lambda k: self._in_registers(lambda i, j: update(k, i, j))),
                within_output(store),
            ]
        )

    def _in_registers(self, body: Callable[[ir.Expr, ir.Expr], tirx.Stmt]) -> tirx.Stmt:
        def row(i: ir.Expr) -> tirx.Stmt:
            return self._vectorised(lambda j: body(i, j))

        return _loop("i", self.rows, row, ForKind.UNROLLED)

    def _vectorised(self, body: Callable[[ir.Expr], tirx.Stmt]) -> tirx.Stmt:
        """`body` for each column of a tile."""

        def vector(v: ir.Expr) -> tirx.Stmt:
            return _loop("j", self.lanes, lambda j: body(v * self.lanes + j), ForKind.VECTORIZED)

        return _loop("vector", self.vectors, vector, ForKind.UNROLLED)

    def _across(
        self,
        width: ir.Expr,
        inside: Callable[[ir.Expr], tirx.Stmt],
        outside: Callable[[ir.Expr], tirx.Stmt],
    ) -> tirx.Stmt:
        """`inside` for the first `width` columns of a tile, and `outside` for the rest."""
        whole = self._vectorised(inside)
        if (constant_of(self.sizes[1]) or 1) % self.columns == 0:
            return whole
        edge = sequence([self._vectorised(outside), _loop("j", width, inside)])
        return when(width >= self.columns, whole, edge)

    def _one_term(self, at: _Place) -> tirx.Stmt:
        depth, init = self.product.depth, self.block.init
        first = nothing() if init is None else when(depth.var == depth.dom.min, init)
        return substitute(sequence([first, self.block.body]), at)

    def _elements_are_distinct(self) -> Any:
        """Run-time strides may make the output's rows overlap, and then tiles would lose terms."""
        output, axes = self.product.output, (self.product.row, self.product.column)
        variables = [axis.var for axis in axes if axis is not None]
        slopes = [coefficient(part, var) for part in output.indices for var in variables]
        if all(slope is None or constant_of(slope) is not None for slope in slopes):
            return True
        down, across = (index(1) if axis is None else stride_of(output, axis.var) for axis in axes)
        if down is None or across is None:
            return False
        m, n, _ = self.sizes
        by_rows = tirx.And(across > 0, down >= across * n)
        return tirx.Or(by_rows, tirx.And(down > 0, across >= down * m))


def _loop(
    name: str, extent: Index, body: Callable[[ir.Expr], tirx.Stmt], kind: ForKind = ForKind.SERIAL
) -> tirx.Stmt:
    var = tirx.Var(name, "int32")
    return tirx.For(var, index(0), index(extent), kind, body(var))


def _over(axes: Sequence[tirx.IterVar], at: _Place, body: Callable[[_Place], Any]) -> tirx.Stmt:
    if not axes:
        return body(at)
    first, *rest = axes
    return _loop(
        first.var.name, _extent(first), lambda x: _over(rest, at | _placed(first, x), body)
    )


def _clear(buffer: tirx.Var, place: list[ir.Expr]) -> tirx.Stmt:
    return tirx.BufferStore(buffer, tirx.const(0, dtype_of(buffer)), place)


def _extent(axis: tirx.IterVar | None) -> ir.Expr:
    return index(1) if axis is None else axis.dom.extent.astype("int32")


def _placed(axis: tirx.IterVar | None, position: ir.Expr) -> _Place:
    return {} if axis is None else {axis.var: axis.dom.min + position.astype(dtype_of(axis.var))}
