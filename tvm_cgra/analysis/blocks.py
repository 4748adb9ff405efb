"""Writing pieces out as the blocks that schedules work on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count, groupby
from typing import Any, TypeAlias

from tvm import ir, s_tir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.boxes import Axis
from tvm_cgra.analysis.pieces import (
    Control,
    Elementwise,
    Host,
    Miss,
    Piece,
    Product,
    Versioned,
)
from tvm_cgra.analysis.plain import SOURCE_LOOPS
from tvm_cgra.analysis.polynomial import Atom, Polynomial
from tvm_cgra.errors import Location
from tvm_cgra.ir.blocks import point_block, whole_region
from tvm_cgra.ir.build import index, sequence
from tvm_cgra.ir.visit import dtype_of, find_all, location_of, rewrite, same, substitute, uses

Extent: TypeAlias = int | ir.Expr


@dataclass(frozen=True, eq=False)
class IsolatedProduct:
    """A block that adds `batch` products of an m x k and a k x n matrix."""

    block: str
    init_block: str | None
    """None where the sums start from the output as it is."""
    location: Location | None
    batch: tuple[Extent, ...]
    m: Extent
    n: Extent
    k: Extent


@dataclass(frozen=True, eq=False)
class IsolatedMap:
    """A block that computes each element of its output apart from the others."""

    block: str
    location: Location | None


class Writer:
    """Builds a function's body, and lists what it holds in program order."""

    def __init__(self) -> None:
        self.products: list[IsolatedProduct] = []
        self.maps: list[IsolatedMap] = []
        self.misses: list[Miss] = []
        self._host_numbers = count()
        self._host_loops: set[tirx.Var] = set()

    def write(self, pieces: Sequence[Piece]) -> tirx.Stmt:
        parts = []
        for on_host, group in groupby(pieces, _is_plain_host):
            stmts = [self._piece(piece) for piece in group]
            parts += [self._host(sequence(stmts))] if on_host else stmts
        return sequence(parts)

    def _piece(self, piece: Piece) -> tirx.Stmt:
        match piece:
            case Host():
                self.misses += piece.misses
                return rewrite(piece.stmt, s_tir.SBlockRealize, self._source_loops)
            case Elementwise():
                name = f"map{len(self.maps)}"
                self.maps.append(IsolatedMap(name, location_of(piece.store)))
                names = [f"i{n}" for n in range(len(piece.axes))]
                return _scope(name, piece.axes, [(name, names, piece.store)], self._host_loops)
            case Product():
                return self._product(piece)
            case Control():
                if isinstance(piece.stmt, tirx.For):
                    self._host_loops.add(piece.stmt.loop_var)
                bodies = [self.write(body) for body in piece.bodies]
                return self._host(effects.with_bodies(piece.stmt, bodies))
        assert isinstance(piece, Versioned)
        condition = reduce(tirx.And, [x.expr for x in dict.fromkeys(map(Atom, piece.conditions))])
        source = rewrite(piece.source, s_tir.SBlockRealize, self._source_loops)
        isolated = self.write(piece.pieces)
        return self._host(
            tirx.IfThenElse(condition, isolated, self._host(source, {SOURCE_LOOPS: 1}))
        )

    def _source_loops(self, realize: s_tir.SBlockRealize) -> tirx.Stmt:
        return self._host(realize.block.body, realize.block.annotations)

    def _host(self, body: tirx.Stmt, annotations: Mapping[str, Any] | None = None) -> tirx.Stmt:
        body = rewrite(body, tirx.For, _with_own_variable)
        return _opaque(f"host{next(self._host_numbers)}", body, annotations)

    def _product(self, product: Product) -> tirx.Stmt:
        name = f"product{len(self.products)}"
        update = product.update()
        *batch, m, n, k = (_extent(axis.extent) for axis in product.axes)
        names = [*(f"b{position}" for position in range(len(batch))), "i", "j", "k"]
        # Even `C = C` is spelled out: TVM's cache_write takes the only block that writes a buffer
        # to define it, and would lose the values that the sums start from.
        start = product.store(product.output if product.init is None else product.init)
        nests = [(f"{name}_init", names[:-1], start), (name, names, update)]
        init_name = None if same(start.value, product.output) else f"{name}_init"
        found = IsolatedProduct(name, init_name, location_of(update), tuple(batch), m, n, k)
        self.products.append(found)
        return _scope(name, product.axes, nests, self._host_loops)


def _with_own_variable(loop: tirx.For) -> tirx.Stmt:
    """Distribution and versioning copy loops, and a variable may be defined only once."""
    return substitute(loop, {loop.loop_var: tirx.Var(loop.loop_var.name, dtype_of(loop.loop_var))})


def _is_plain_host(piece: Piece) -> bool:
    """Declarations stay outside blocks, which would end their scope."""
    return isinstance(piece, Host) and not isinstance(piece.stmt, tirx.Bind | tirx.AllocBuffer)


def _extent(extent: Polynomial) -> Extent:
    return extent.expr() if extent.constant is None else extent.constant


def _scope(
    name: str,
    axes: Sequence[Axis],
    nests: Sequence[tuple[str, Sequence[str], tirx.BufferStore]],
    host_loops: set[tirx.Var],
) -> tirx.Stmt:
    """An opaque block around nests over the first axes, after the values that they take in.

    TVM lets a block with iterators use no loop variable from outside, so those are bound to
    plain variables, as are the sizes that are loaded.
    """
    loaded: dict[Atom, tirx.Var] = {}

    def bound(load: ir.TensorLoad) -> ir.Expr:
        return loaded.setdefault(Atom(load), tirx.Var("size", dtype_of(load)))

    def steady(exprs: Iterable[ir.Expr]) -> list[ir.Expr]:
        return [rewrite(expr, ir.TensorLoad, bound) for expr in exprs]

    def relocated(load: ir.TensorLoad) -> ir.Expr:
        moves = uses(load.indices, [axis.var for axis in axes])
        return tirx.BufferLoad(load.source, steady(load.indices)) if moves else load

    extents = steady(axis.extent.expr() for axis in axes)
    parts = []
    for block, names, store in nests:
        value = rewrite(store.value, ir.TensorLoad, relocated)
        indices = relocated(effects.element_of(store)).indices
        store = tirx.BufferStore(store.buffer, value, indices, store.span)
        parts.append(_nest(block, list(zip(names, axes, extents, strict=False)), store))
    body = sequence(parts)
    outer = [var for var in dict.fromkeys(find_all(body, tirx.Var)) if var in host_loops]
    renamed = {var: tirx.Var(f"{var.name}_now", "int32") for var in outer}
    binds = [tirx.Bind(var, atom.expr) for atom, var in loaded.items()]
    binds += [tirx.Bind(var, value) for value, var in renamed.items()]
    scope = _opaque(f"{name}_scope", substitute(body, renamed))
    return _opaque(f"{name}_sizes", sequence([*binds, scope])) if binds else scope


def _nest(
    name: str, axes: Sequence[tuple[str, Axis, ir.Expr]], store: tirx.BufferStore
) -> tirx.Stmt:
    iterators = [
        tirx.IterVar(
            ir.Range.from_min_extent(index(0), extent),
            tirx.Var(f"v{label}", "int32"),
            tirx.IterVar.CommReduce if label == "k" else tirx.IterVar.DataPar,
        )
        for label, _, extent in axes
    ]
    store = substitute(store, {x[1].var: y.var for x, y in zip(axes, iterators, strict=True)})
    block = point_block(name, iterators, store, span=store.span)
    loops = [tirx.Var(label, "int32") for label, _, _ in axes]
    nest = s_tir.SBlockRealize(loops, True, block)
    for var, (_, _, extent) in zip(loops[::-1], axes[::-1], strict=True):
        nest = tirx.For(var, index(0), extent, tirx.ForKind.SERIAL, nest, span=store.span)
    return nest


def _opaque(name: str, body: tirx.Stmt, annotations: Mapping[str, Any] | None = None) -> tirx.Stmt:
    """A block that declares whole every buffer from outside that `body` reads or writes."""
    own = {stmt.buffer for stmt in find_all(body, tirx.AllocBuffer)}
    mentioned = [var for var in dict.fromkeys(find_all(body, tirx.Var)) if var not in own]
    reads, writes = (
        [whole_region(var) for var in mentioned if var in buffers]
        for buffers in (effects.reads(body), effects.writes(body))
    )
    block = s_tir.SBlock([], reads, writes, name, body, annotations=annotations)
    return s_tir.SBlockRealize([], True, block)
