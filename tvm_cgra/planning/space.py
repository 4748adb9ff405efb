"""The plans worth trying for one product. Untuned builds and the tuner choose from the same."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product as combinations
from typing import get_args

from tvm import ir, tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import Graph, MappingError, map_graph
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.fabric.graph import Stream
from tvm_cgra.ir.build import index
from tvm_cgra.ir.linear import stride_of
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, rewrite
from tvm_cgra.planning.costs import NOMINAL_SIZE, elementwise_cycles
from tvm_cgra.planning.launch_costs import Cuts, Work, product_cycles
from tvm_cgra.planning.narrow import density_variants, term_node
from tvm_cgra.planning.packing_costs import packer_variants
from tvm_cgra.planning.room import Room, sums_words
from tvm_cgra.target.lowering.elementwise import Nest
from tvm_cgra.target.lowering.panels import choose_panels, with_needed_packing
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.lowering.scaling import band_of, split_scaling
from tvm_cgra.target.plan import SPARE_BANKS, Epilogue, Order, Placement, Plan, Scaling
from tvm_cgra.target.selection import pass_shapes

_FULL_RATE = 0.97
_MOST_PANEL_ROWS = 128
_MOST_PACKED_WORDS = 8192
_LONG_SUM = 64
"""The depth past which the host scales results faster than the fabric yields them."""
_MOST_BANDS = 8
_NARROWEST_TILE = 4
_SHORTEST_PANEL = 8
"""Rows of a packed panel, below which cutting the depth is worth a try."""


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    cycles: float
    """The cost model's estimate."""


def best_plan(product: Product, room: Room) -> Candidate | None:
    """The plan with the least estimate that the fabric runs at full rate."""
    best = None
    for candidate in ranked_plans(product, room):
        if best is not None and best.cycles <= candidate.cycles:
            break
        if rate := _rate(candidate.plan, room.device):
            cycles = candidate.cycles / (1 if rate >= _FULL_RATE else rate)
            if best is None or cycles < best.cycles:
                best = Candidate(candidate.plan, cycles)
    return best


def ranked_plans(product: Product, room: Room) -> list[Candidate]:
    """Every distinct plan that fits `room`, fastest first by the cost model."""
    found = [*_plans_of_whole(product, room), *_plans_in_bands(product, room)]
    return sorted(found, key=lambda candidate: candidate.cycles)


def _plans_in_bands(product: Product, room: Room) -> list[Candidate]:
    """Where all of C's unscaled sums would crowd the RAM, the plans that scale it band by band."""
    m, n, k = (axis.size for axis in (product.row, product.column, product.depth))
    if not (m and n and k) or k > _LONG_SUM or not find_all(product.start, ir.TensorLoad):
        return []
    needed = m * n * WORD_BYTES / max(room.interleaved, 1)
    bands = next((b for b in range(1, _MOST_BANDS + 1) if b > needed and m % b == 0), 1)
    if bands == 1:
        return []
    return [
        Candidate(replace(candidate.plan, bands=bands), candidate.cycles * bands)
        for candidate in _plans_of_whole(band_of(product, bands, 0), room)
        if candidate.plan.scaling == "after"
    ]


def _plans_of_whole(product: Product, room: Room) -> list[Candidate]:
    device = room.device
    is_static = product.is_static
    nominal = _at_nominal_sizes(product)
    works = {
        (scaling, transposed): (
            Work.of(rest.transposed() if transposed else rest, not is_static),
            extra,
        )
        for scaling, rest, extra in _scalings(product, nominal, device)
        for transposed in (False, True)
    }
    elements = int(nominal.row.extent) * int(nominal.column.extent)
    found: dict[Plan, Candidate] = {}
    for outline in _outlines(product, device):
        for sized in _sizings(outline, product, room):
            panels = choose_panels(nominal, sized, device)
            cuts, exact = Cuts.of(panels), panels.plan if is_static else sized
            if exact.order == "tiles":
                exact = replace(exact, panel_rows=1)
            for plan in _variants(exact, device):
                if plan in found or (plan.scaling, plan.transposed) not in works:
                    continue
                if room.holds(plan, elements if plan.scaling == "after" else 0):
                    work, extra = works[plan.scaling, plan.transposed]
                    found[plan] = Candidate(plan, extra + product_cycles(work, cuts, plan, room))
    return list(found.values())


def _scalings(
    product: Product, nominal: Product, device: Device
) -> Iterator[tuple[Scaling, Product, float]]:
    """Each place for the scaling, with the product that it leaves and its own cycles."""
    yield "host", nominal, 0
    if int(nominal.depth.extent) > _LONG_SUM or not find_all(product.start, ir.TensorLoad):
        return
    places: tuple[Scaling, ...] = ("before", "after")
    for scaling in places[isinstance(product.start, ir.TensorLoad) :]:
        with suppress(CgraError):
            nest = Nest.read(split_scaling(product, scaling).nest)
            map_graph(nest.dataflow(1).graph, device)
            cycles = elementwise_cycles(nest, device)["fabric"]
            yield scaling, split_scaling(nominal, scaling).product, cycles


def _outlines(product: Product, device: Device) -> Iterator[Plan]:
    """The choices of roles, tile and order, with and without the copy of B that is optional."""
    for transposed in (False, True):
        oriented = product.transposed() if transposed else product
        m, n = (axis.size or device.input_ports for axis in (oriented.row, oriented.column))
        shapes = [(p, q) for p, q in pass_shapes(device) if p <= m and q <= n]
        widest = [
            s for s in shapes if not any(s != t and s[0] <= t[0] and s[1] <= t[1] for t in shapes)
        ]
        # On a large fabric the widest tiles may not route, or may want more banks than there are.
        widest += [s for s in shapes if s not in widest and s[0] * s[1] >= _NARROWEST_TILE]
        for (rows, columns), order in combinations(widest, get_args(Order)):
            if order != "tiles" and (m <= rows or (order == "diagonals" and n <= columns)):
                continue
            plans = [Plan(rows, columns, order, transposed, pack_b=copy) for copy in (False, True)]
            for plan in dict.fromkeys(with_needed_packing(oriented, p, device) for p in plans):
                yield from density_variants(oriented, plan, device)


def _sizings(outline: Plan, product: Product, room: Room) -> Iterator[Plan]:
    """`outline` with the workspace shared out in several ways.

    Where a size is known only at run time, each copy gets all the room that it may need.
    """
    rows, columns = (product.row, product.column)[:: -1 if outline.transposed else 1]
    is_static = product.is_static
    port_rows = min(-(-(rows.size or _MOST_PANEL_ROWS**2) // outline.rows), _MOST_PANEL_ROWS)
    heights = {port_rows}
    if outline.order == "cyclic":
        # The copy of B grows with the panel, which needs sizes to weigh against each other.
        heights = {-(-port_rows // parts) for parts in (1, 2, 3, 4, 6, 8, 12) if is_static}
        heights |= {few for few in (3, 4) if few < port_rows and columns.size}
    bank_words = room.bank_words(outline.columns)
    for height in sorted(heights, reverse=True):
        free = room.interleaved // WORD_BYTES
        sums = sums_words(replace(outline, panel_rows=height))
        # Where they would take most of what is left, the sums will have to find a bank.
        free -= sums if 2 * sums < free else 0
        ports_a, ports_b = outline.pack_a * outline.rows, outline.pack_b * outline.columns
        shares = [(free // max(ports_a, 1), bank_words)] if bank_words else []
        if is_static or not shares or outline.columns > SPARE_BANKS:
            shares.append((free // max(ports_a + ports_b, 1),) * 2)
        for share in shares:
            a_words, b_words = (max(1, min(words, _MOST_PACKED_WORDS)) for words in share)
            sized = replace(outline, panel_rows=height, a_words=a_words, b_words=b_words)
            yield sized
            depth = outline.per_word * min(a_words, b_words) // (2 * _SHORTEST_PANEL)
            if outline.pack_b and 0 < 2 * depth < (product.depth.size or 0):
                yield replace(sized, depth=depth)


def _variants(plan: Plan, device: Device) -> Iterator[Plan]:
    """The choices that leave the cuts as they are."""
    for epilogue, placement in combinations(get_args(Epilogue), get_args(Placement)):
        if epilogue == "fabric" and (
            plan.order == "tiles" or plan.per_word > 1 or 4 * plan.rows * plan.columns > device.pes
        ):
            continue
        if placement in ("two_banks", "three_banks") and not plan.pack_b:
            continue
        for scaling in get_args(Scaling):
            if scaling != "host" and (plan.order == "tiles" or not plan.pack_b):
                continue
            varied = replace(plan, epilogue=epilogue, placement=placement, scaling=scaling)
            yield from packer_variants(varied, device)


def _at_nominal_sizes(product: Product) -> Product:
    """`product` with a number for every extent and stride that is known only at run time."""
    axes = (product.row, product.column, product.depth)

    def with_known_strides(load: ir.TensorLoad) -> ir.Expr:
        strides = [constant_of(stride_of(load, axis.var)) for axis in axes]
        if None not in strides:
            return load
        steps = zip(axes, strides, strict=True)
        offset = sum(axis.var * (NOMINAL_SIZE if step is None else step) for axis, step in steps)
        return tirx.BufferLoad(tirx.decl_buffer((1,), dtype_of(load)), [offset])

    row, column, depth = (Axis(axis.var, index(axis.size or NOMINAL_SIZE)) for axis in axes)
    a, b = (rewrite(factor, ir.TensorLoad, with_known_strides) for factor in (product.a, product.b))
    return replace(product, row=row, column=column, depth=depth, a=a, b=b)


def _rate(plan: Plan, device: Device) -> float:
    """The tokens a cycle of the best mapping of a plan's tile, or 0 if there is none."""
    graph = Graph()
    ports: dict[tuple[str, int], Stream] = {}
    sums = []
    for row, column in combinations(range(plan.rows), range(plan.columns)):
        for port in (("a", row), ("b", column)):
            if port not in ports:
                ports[port] = graph.input()
        total = graph.accumulate(term_node(graph, ports["a", row], ports["b", column], plan), 64)
        if plan.epilogue == "fabric":
            total = graph.binary("sub", total, graph.previous(total))
        sums.append(total)
    for total in sums:
        graph.output(total)
    try:
        return map_graph(graph, device).throughput
    except MappingError:
        return 0
