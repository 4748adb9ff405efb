"""The plain loop nest of one tile, which is what every intrinsic means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tvm import ir, s_tir, tirx

from tvm_cgra.host.scalars import cast
from tvm_cgra.ir.blocks import point_block, scope_block, whole_region
from tvm_cgra.ir.build import Index, index, loop


@dataclass(frozen=True, eq=False)
class Matrix:
    """A two-dimensional buffer of constant shape whose values are read as `element`."""

    buffer: tirx.Var
    element: str
    transposed: bool = False

    @property
    def shape(self) -> list[int]:
        return self._oriented(*map(int, self.buffer.ty.shape))

    def load(self, row: Index, column: Index) -> ir.Expr:
        return tirx.BufferLoad(self.buffer, self._oriented(index(row), index(column)))

    def value(self, row: Index, column: Index) -> ir.Expr:
        return cast(self.element, self.load(row, column))

    def store(self, row: Index, column: Index, value: ir.Expr) -> tirx.Stmt:
        return tirx.BufferStore(self.buffer, value, self._oriented(index(row), index(column)))

    def each(self, body: Callable[[ir.Expr, ir.Expr], tirx.Stmt]) -> tirx.Stmt:
        """`body(row, column)` for every element."""
        rows, columns = self.shape
        return loop("row", rows, lambda i: loop("column", columns, lambda j: body(i, j)))

    def _oriented(self, row: Index, column: Index) -> list[Index]:
        return [column, row] if self.transposed else [row, column]


def local_matrix(name: str, shape: list[int], dtype: str) -> Matrix:
    return Matrix(tirx.decl_buffer(shape, dtype, name, scope="local", layout=None), dtype)


def opaque_block(name: str, body: tirx.Stmt, allocated: Sequence[Matrix]) -> tirx.Stmt:
    block = scope_block(name, body, [matrix.buffer for matrix in allocated])
    return s_tir.SBlockRealize([], True, block)


def tile_function(a: Matrix, b: Matrix, c: Matrix, body: tirx.Stmt) -> tirx.PrimFunc:
    reads = [whole_region(matrix.buffer) for matrix in (c, a, b)]
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], reads, reads[:1], "root", body))
    return tirx.PrimFunc([a.buffer, b.buffer, c.buffer], root).with_attr("s_tir", True)


def product_nest(
    name: str, a: Matrix, b: Matrix, c: Matrix, annotations: Mapping[str, str] | None = None
) -> tirx.Stmt:
    """Loops i, j, k around a block `C[i, j] += A[i, k] * B[k, j]`.

    TVM turns the iterator of a loop of extent 1 into the constant 0, so there are no such loops,
    but for k where the tile would otherwise have none.
    """
    extents = dict(zip("ijk", (*c.shape, a.shape[1]), strict=True))
    kinds = {"i": tirx.IterVar.DataPar, "j": tirx.IterVar.DataPar, "k": tirx.IterVar.CommReduce}
    axes = {
        axis: tirx.IterVar(ir.Range(0, extents[axis]), tirx.Var(f"v{axis}", "int32"), kinds[axis])
        for axis in extents
        if extents[axis] > 1
    }
    i, j, k = (axes[axis].var if axis in axes else 0 for axis in "ijk")
    term = tirx.Mul(cast(c.element, a.value(i, k)), cast(c.element, b.value(k, j)))
    update = c.store(i, j, tirx.Add(c.load(i, j), term))
    block = point_block(name, list(axes.values()), update)

    loops = {axis: tirx.Var(axis, "int32") for axis in axes or "k"}
    nest = s_tir.SBlockRealize([loops[axis] for axis in axes], True, block)
    outermost = next(iter(loops))
    for axis, var in reversed(loops.items()):
        notes = annotations if axis == outermost else None
        nest = tirx.For(var, index(0), index(extents[axis]), tirx.ForKind.SERIAL, nest, None, notes)
    return nest
