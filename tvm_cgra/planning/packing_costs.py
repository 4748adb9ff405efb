"""The ways to pack a plan's operands, and estimates of their cycles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tvm import ir

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.linear import stride_of
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.planning.prices import CONFIGURE, LAUNCH, WRITE
from tvm_cgra.target.lowering.product import Product
from tvm_cgra.target.lowering.streams import reach, word_load
from tvm_cgra.target.plan import Plan


def packer_variants(plan: Plan) -> Iterator[Plan]:
    """`plan` with each engine that could fill its copies."""
    yield plan
    if plan.pack_a or plan.pack_b:
        yield replace(plan, packer="host")


def packing_cycles(
    product: Product, plan: Plan, m: int, n: int, k: int, device: Device
) -> tuple[float, float]:
    """The cycles to pack one panel of A and one of B, with `m` and `n` rows of `k` to a port."""

    def copy(factor: ir.Expr, ports: int, rows: int, own_banks: int, shared: bool = False) -> float:
        load = word_load(factor)
        if load is None or plan.packer == "host":
            return rows * (k * (ports * 2.3 + 1.5) + 8)
        lanes = min(rows, max(1, device.output_ports // ports))
        reads = ports if shared else ports * lanes
        accesses = reads + (ports - own_banks) * lanes
        rate = max(lanes if own_banks else 1, accesses / device.memory.interleaved_banks)
        stride = constant_of(stride_of(load, product.depth.var)) or 1
        gap = LAUNCH - 8 + WRITE * (reads + ports * lanes)
        pieces = math.ceil(k * stride / reach(device))
        return CONFIGURE + math.ceil(rows / lanes) * (pieces * gap + k * rate)

    a = copy(product.a, plan.rows, m, 0) if plan.pack_a else 0
    if not plan.pack_b:
        return a, 0
    if plan.order == "cyclic" and n == 1:
        return a, copy(product.b, plan.columns, m, plan.own_banks, shared=True)
    b = copy(product.b, plan.columns, n, plan.own_banks)
    if plan.order == "cyclic":
        per_word = 2 if plan.own_banks else max(1, plan.columns / 2)
        b += CONFIGURE + math.ceil((m - 1) / n) * (LAUNCH + 24) + (m - 1) * k * per_word
    return a, b
