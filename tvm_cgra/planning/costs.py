"""Estimates of the cycles of a product on the host and of elementwise nests."""

from __future__ import annotations

import math

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.visit import constant_of, uses
from tvm_cgra.planning.prices import CONFIGURE, LAUNCH, WRITE
from tvm_cgra.target.lowering.elementwise import Nest
from tvm_cgra.target.lowering.product import Product
from tvm_cgra.target.plan import SPARE_BANKS

NOMINAL_SIZE = 48
"""What an extent that is known only at run time is assumed to be."""

_LOOP = 4


def host_product_cycles(product: Product) -> float:
    """With three rows to a tile."""
    m, n, k = (axis.size or NOMINAL_SIZE for axis in (product.row, product.column, product.depth))
    return m * n * (k * (3.4 + 6 / min(m, 3) + (constant_of(product.scale) != 1)) + 6)


def elementwise_cycles(nest: Nest, device: Device) -> dict[str, float]:
    """The cycles of a nest on the "host", on the "fabric", and there with rows "staged"."""
    words, rows = (axis.size or NOMINAL_SIZE for axis in (nest.words, nest.rows))
    rows *= math.prod(axis.size or NOMINAL_SIZE for axis in nest.outer)
    lanes = next(nest.lane_counts(device))
    flow = nest.dataflow(lanes)
    ports = len(flow.inputs) + len(flow.outputs)
    gap = LAUNCH + WRITE * ports
    if uses(list(flow.parameters.values()), [nest.rows.var]):
        gap += CONFIGURE

    def on_fabric(streams: int) -> float:
        rate = max(1, streams / device.memory.interleaved_banks)
        return CONFIGURE + math.ceil(rows / lanes) * (words * rate + gap)

    single = nest.dataflow(1)
    cycles = {
        "host": rows * words * (len(single.graph.nodes) + len(single.inputs) + _LOOP),
        "fabric": on_fabric(ports),
    }
    if (shared := min(len(nest.shared_rows()), SPARE_BANKS)) and nest.words.size:
        cycles["staged"] = on_fabric(ports - shared) + CONFIGURE + gap + words
    return cycles
