"""Reading from a scheduled function where its nests run, and how much work they are."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_cgra.analysis import IsolatedProduct, Isolation
from tvm_cgra.ir.build import Index, index
from tvm_cgra.ir.linear import simplify
from tvm_cgra.ir.visit import constant_of, find_all, mutate, rewrite, substitute
from tvm_cgra.report import Placement, ProductReport
from tvm_cgra.target.plan import ELEMENTWISE, TILE, Plan

# Primitives, TVM's too, name the blocks that they derive by adding to the name.
_ORIGIN = re.compile(r"(?:product|map)\d+")
_ORDERS = {
    "tiles": "one tile a launch",
    "diagonals": "on diagonals",
    "cyclic": "on cyclic diagonals",
}
_PACKERS = {"fabric": "", "dma": " by the DMA", "host": " by the host"}


def offloaded_blocks(
    scheduled: tirx.PrimFunc, isolation: Isolation, own_names: Mapping[str, str]
) -> dict[str, Placement]:
    """The isolated blocks of which some part runs on the fabric.

    `own_names` says which of them the source's blocks are, for a schedule made on the source.
    """
    loops: dict[str, list[tirx.For]] = defaultdict(list)
    names = [""]

    def visit(node: tirx.For | s_tir.SBlock) -> None:
        if isinstance(node, s_tir.SBlock):
            names.append(_origin(node, own_names) or names[-1])
        elif TILE in node.annotations or ELEMENTWISE in node.annotations:
            inner = find_all(node, s_tir.SBlock)[0]
            loops[_origin(inner, own_names) or names[-1]].append(node)

    tvm_ffi.structural_walk(scheduled.body, ((tirx.For, s_tir.SBlock), visit), order="pre")
    open_depths = {each.block for each in isolation.products if constant_of(each.k) is None}
    return {name: _placement(found, name in open_depths) for name, found in loops.items()}


def report_product(product: IsolatedProduct, placement: Placement) -> ProductReport:
    m, n, k = sizes = product.m, product.n, product.k
    shape = " x ".join(_spelled(size) for size in sizes)
    batch = " x ".join(_spelled(size) for size in product.batch)
    return ProductReport(
        product.block,
        product.location,
        constant_of(m),
        constant_of(n),
        constant_of(k),
        f"{batch} times {shape}" if batch else shape,
        placement.place,
        placement.reason,
        placement.intrinsics,
    )


def count_macs(isolation: Isolation, sizes: Mapping[tirx.Var, int]) -> int:
    """The products' MACs in one call. A loop whose extent varies counts as running once."""
    values = {var: tirx.const(value, var.ty.dtype) for var, value in sizes.items()}
    blocks = {product.block for product in isolation.products}
    extents: list[int] = []
    total = 0

    def visit(node: tirx.For | s_tir.SBlock, visitor: tvm_ffi.StructuralMutator) -> tirx.Stmt:
        nonlocal total
        if isinstance(node, s_tir.SBlock):
            total += math.prod(extents) if node.name_hint in blocks else 0
            return visitor.default_mutate(node)
        extent = constant_of(simplify(substitute(node.extent, values)))
        extents.append(1 if extent is None else max(extent, 0))
        visitor.default_mutate(node)
        extents.pop()
        return node

    mutate(isolation.func.body, (tirx.For, s_tir.SBlock), visit)
    return total


def _origin(block: s_tir.SBlock, own_names: Mapping[str, str]) -> str | None:
    own = [name for name in own_names if f"{block.name_hint}_".startswith(f"{name}_")]
    if own:
        return own_names[max(own, key=len)]
    found = _ORIGIN.match(block.name_hint)
    return found[0] if found else None


def _spelled(size: Index) -> str:
    size = rewrite(index(size), tirx.Cast, _uncast)
    if isinstance(size, tirx.IntImm | ir.Var):
        return str(size.value if isinstance(size, tirx.IntImm) else size.name)
    return f"({str(size).splitlines()[-1].replace('T.', '')})"


def _uncast(cast: tirx.Cast) -> ir.Expr:
    """The int64 sizes of TE and Relax go by their names."""
    return tirx.Var(cast.value.name, cast.ty) if isinstance(cast.value, ir.Var) else cast


def _placement(loops: list[tirx.For], has_run_time_depth: bool) -> Placement:
    tiles = [loop for loop in loops if TILE in loop.annotations]
    if not tiles:
        return Placement("cgra", "streamed through the fabric")
    intrinsics = tuple(dict.fromkeys(str(loop.annotations[TILE]) for loop in tiles))
    plan = Plan.from_annotations(tiles[0].annotations)
    if plan is None:
        return Placement("cgra", "tile by tile", intrinsics)
    parts = [f"{plan.rows}x{plan.columns} {_ORDERS[plan.order]}"]
    return Placement("cgra", ", ".join([*parts, *_packing(plan, has_run_time_depth)]), intrinsics)


def _packing(plan: Plan, has_run_time_depth: bool) -> Iterator[str]:
    a, b = "BA" if plan.transposed else "AB"
    packed = {name for name, is_packed in ((a, plan.pack_a), (b, plan.pack_b)) if is_packed}
    # Such a product has a second version, for a short K, that copies A only if it must.
    is_optional = has_run_time_depth and plan.order != "tiles" and plan.per_word == 1
    if is_optional:
        packed = {b}
    if packed:
        density = f" {plan.per_word} to a word" if plan.per_word > 1 else ""
        yield f"{' and '.join(sorted(packed))} packed{density}{_PACKERS[plan.packer]}"
    if is_optional:
        yield f"{a} too where it cannot stream in place"
