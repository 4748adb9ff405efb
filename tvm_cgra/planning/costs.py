"""Estimates of cycles, quick enough to rank hundreds of plans. Reports use the simulator."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.linear import stride_of
from tvm_cgra.ir.visit import constant_of, find_all, uses
from tvm_cgra.planning.narrow import correction_cycles
from tvm_cgra.planning.packing_costs import packed_words, packing_cycles
from tvm_cgra.planning.prices import CONFIGURE, LAUNCH, WRITE
from tvm_cgra.target.lowering.elementwise import Nest
from tvm_cgra.target.lowering.panels import Panels
from tvm_cgra.target.lowering.product import Product
from tvm_cgra.target.lowering.streams import word_load
from tvm_cgra.target.plan import SPARE_BANKS, Plan

NOMINAL_SIZE = 48
"""What an extent that is known only at run time is assumed to be."""

_ROUND = 26
"""The host's work for one launch, besides its results."""
_LOOP = 4
_STALL_PER_ACCESS = (0.0, 0.08, 0.17, 0.4, 0.9)
"""What one more access to four banks costs the fabric, by the streams that already use them."""
_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Max, tirx.Min, tirx.Select, ir.TensorLoad)


def host_product_cycles(product: Product) -> float:
    """With three rows to a tile."""
    m, n, k = (axis.size or NOMINAL_SIZE for axis in (product.row, product.column, product.depth))
    return m * n * (k * (3.4 + 6 / min(m, 3) + _is_scaled(product)) + 6)


def product_cycles(panels: Panels, plan: Plan, device: Device) -> float:
    """The cycles of static `panels` under `plan`, which may differ from theirs in all but cuts."""
    return _Estimate(panels, plan, device).total()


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


def _is_scaled(product: Product) -> bool:
    return constant_of(product.scale) != 1


@dataclass(frozen=True)
class _Estimate:
    panels: Panels
    plan: Plan
    device: Device

    def total(self) -> float:
        panels, plan = self.panels, self.plan
        depths, columns, rows = (int(c.count) for c in (panels.depth, panels.columns, panels.rows))
        k = int(panels.depth.size)
        m = math.ceil(int(panels.rows.size) / plan.rows)
        n = math.ceil(int(panels.columns.size) / plan.columns)
        a, b = packing_cycles(panels.product, plan, m, n, k, self.device)
        return depths * columns * (b + rows * (a + self._rounds(m, n, packed_words(k, plan))))

    def _rounds(self, m: int, n: int, k: int) -> float:
        plan, product = self.plan, self.panels.product
        outputs, inputs = plan.rows * plan.columns, plan.rows + plan.columns
        sums = 0 if plan.has_sums_bank else 2
        accesses = sums + 1 + len(find_all(product.start, ir.TensorLoad))
        crowd = (inputs - plan.own_banks) * 4 / self.device.memory.interleaved_banks
        stall = _STALL_PER_ACCESS[min(math.ceil(crowd), 4)]
        step = k * max(1, crowd / 4) * self._conflicts() + outputs * accesses * stall
        host = outputs * self._host_cycles_per_result() + _LOOP + 2
        gap = LAUNCH + WRITE * (inputs + outputs)
        if plan.order == "tiles":
            gap -= WRITE * plan.columns
            lengths, loops = {1: m * n}, n if m > 1 else 1
        elif plan.order == "cyclic":
            gap -= WRITE * plan.rows
            lengths, loops = {m: n}, 1
        else:
            short = min(m, n)
            lengths, loops = dict.fromkeys(range(1, short), 2) | {short: abs(m - n) + 1}, 1
            gap += WRITE * (inputs + outputs) * short / (m + n - 1)
        busy = sum(
            count * max(length * step + gap, length * host + _ROUND + gap - LAUNCH + 10)
            for length, count in lengths.items()
        )
        return CONFIGURE + 2 * WRITE * inputs + busy + loops * (min(lengths) * host + _ROUND)

    def _conflicts(self) -> float:
        """The slow-down of streams that walk through the banks at different paces."""
        plan, product, banks = self.plan, self.panels.product, self.device.memory.interleaved_banks
        sides = [(product.a, plan.pack_a, plan.rows), (product.b, plan.pack_b, plan.columns)]
        paces: list[int] = []
        for (factor, packed, ports), apart in zip(sides, (0, plan.own_banks), strict=True):
            stride = 1 if packed else constant_of(stride_of(word_load(factor), product.depth.var))
            paces += [(stride or 0) % banks] * (ports - apart)
        if len(set(paces)) <= 1:
            return 1
        return 1 + 0.16 * len(paces) * len(paces) / banks

    def _host_cycles_per_result(self) -> float:
        plan, product = self.plan, self.panels.product
        start = product.start
        cycles = 2 + len(find_all(start, _OPERATIONS)) + (constant_of(start) != 0)
        if plan.epilogue == "host" and plan.order != "tiles":
            cycles += 2
        if not (plan.epilogue == "fabric" and plan.pack_b):
            cycles += _is_scaled(product)
        uneven = (
            int(self.panels.rows.total) % plan.rows or int(self.panels.columns.total) % plan.columns
        )
        return cycles + correction_cycles(product, plan) + (0.5 if uneven else 0)
