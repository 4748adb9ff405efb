"""The ways to pack a plan's operands, and estimates of their cycles."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from tvm import ir

from tvm_cgra.fabric import dma
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.ir.build import index
from tvm_cgra.ir.linear import simplify, stride_of
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.planning.prices import CONFIGURE, LAUNCH, WRITE
from tvm_cgra.target.lowering.fields import Fields
from tvm_cgra.target.lowering.packing.filling import is_worth_a_launch
from tvm_cgra.target.lowering.panels import scales_copy
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.lowering.runs import parts_of_row, runs_of_row
from tvm_cgra.target.lowering.streams import BYTE_BITS, WORD_BITS, element_of, load_of, reach
from tvm_cgra.target.lowering.transfers import is_plain
from tvm_cgra.target.plan import Plan

_PIPELINE = 12
"""What the depth of a graph that gathers narrow elements adds to a launch."""
_DMA_SETUP, _DMA_TRANSFER = 70, 28
_DMA_CLASHES = 0.26
_HOST_ROW_SUM = 9
_ROW_SUM_PES = 8


def packer_variants(plan: Plan, device: Device) -> Iterator[Plan]:
    """`plan` with each engine that could fill its copies."""
    yield plan
    if plan.pack_a or plan.pack_b:
        yield replace(plan, packer="host")
        if device.dma_base is not None and plan.per_word == 1:
            yield replace(plan, packer="dma")


def packed_words(elements: int, plan: Plan) -> int:
    """The words that a port streams for a dot product."""
    return sum(count for _, count, _, _ in _runs(elements, plan.per_word, 1))


def packing_cycles(
    product: Product, plan: Plan, m: int, n: int, k: int, device: Device
) -> tuple[float, float]:
    """The cycles to pack one panel of A and one of B, with `m` and `n` rows of `k` to a port."""

    def copy(factor: ir.Expr, axis: Axis, ports: int, rows: int, own_banks: int) -> _Copy:
        kind, load = element_of(factor), load_of(factor)
        pitch, stride = (constant_of(stride_of(load, a.var)) for a in (axis, product.depth))
        layout = (kind.bits, kind.is_signed, 1 if pitch is None else pitch, stride or 1)
        return _Copy(plan, device, ports, rows, k, parts, own_banks, *layout)

    parts = parts_of_row([product.a, product.b], product.depth.var, plan)
    fields = Fields.of(product.a, product.b, plan.per_word) if plan.per_word > 1 else None
    a_cycles = b_cycles = 0.0
    if plan.pack_a:
        a = copy(product.a, product.row, plan.rows, m, 0)
        a_cycles = a.filling() + (a.summing() if fields and fields.b.centre else 0)
    if plan.pack_b:
        b = copy(product.b, product.column, plan.columns, n, plan.own_banks)
        b = replace(b, is_scaled=scales_copy(product, plan))
        if plan.order == "cyclic" and n == 1 and b.bits == WORD_BITS:
            return a_cycles, replace(b, rows=m, pitch=0).filling()
        b_cycles = b.filling() + (b.summing() if fields and fields.a.centre else 0)
        b_cycles += b.repeating(m - 1) if plan.order == "cyclic" else 0
    return a_cycles, b_cycles


@cache
def _runs(elements: int, per_word: int, parts: int) -> list[tuple[int, int, int, int]]:
    """The parts, the words of a part, the fields of a word and the step of each run of a row."""
    runs = runs_of_row(index(elements), per_word, parts)
    sizes = [(run.parts, int(simplify(run.count)), len(run.starts), run.step) for run in runs]
    return [size for size in sizes if size[1]]


@dataclass(frozen=True)
class _Copy:
    """One operand of a panel. The pitch of its rows and their stride are in elements."""

    plan: Plan
    device: Device
    ports: int
    rows: int
    depth: int
    parts: int
    own_banks: int
    bits: int
    is_signed: bool
    pitch: int
    stride: int
    is_scaled: bool = False

    def filling(self) -> float:
        runs = _runs(self.depth, self.plan.per_word, self.parts)
        return sum(self._run(*run) for run in runs)

    def summing(self) -> float:
        words = self.rows * packed_words(self.depth, self.plan)
        if self.plan.packer == "host" or self.device.pes < _ROW_SUM_PES:
            return self.ports * words * _HOST_ROW_SUM
        launches = math.ceil(self.ports / (self.device.pes // _ROW_SUM_PES))
        return launches * (CONFIGURE + LAUNCH + _PIPELINE + words)

    def repeating(self, rows: int) -> float:
        words = rows * packed_words(self.depth, self.plan)
        per_word = 2 if self.own_banks else max(1, self.ports / 2)
        return CONFIGURE + math.ceil(rows / self.rows) * (LAUNCH + 24) + words * per_word

    def _run(self, parts: int, words: int, fields: int, step: int) -> float:
        is_element = step == self.plan.per_word == 1 and self.bits in dma.ELEMENT_BITS
        if self.plan.packer == "dma" and is_element and not self.is_scaled:
            return self._transferring()
        is_worth = is_worth_a_launch(words, fields, self.bits, step == self.plan.per_word == 1)
        on_host = parts * self._on_host(words, fields)
        if self.plan.packer == "host" or not is_worth:
            return on_host
        if self.bits == WORD_BITS:
            return parts * self._streaming_words(words, step)
        return self._gathering(parts, words, fields, step) or on_host

    def _on_host(self, words: int, fields: int) -> float:
        word = 2.3 + 3 * (fields - 1) + (6 * fields if self.bits < BYTE_BITS else 0)
        return self.rows * (words * (self.ports * word + (1.5 if fields == 1 else 5)) + 8)

    def _transferring(self) -> float:
        step, pitch = (elements * self.bits // BYTE_BITS for elements in (self.stride, self.pitch))
        is_joined = is_plain(self.depth, step, pitch) or 0 <= pitch <= dma.MOST_SHORT_STEP
        transfers = self.ports * (1 if is_joined else self.rows)
        # The reader meets the writer in a bank unless both go through them at the same pace.
        shared = 0 if step == WORD_BYTES else self.ports - self.own_banks
        elements = self.rows * self.depth * (self.ports + _DMA_CLASHES * shared)
        return _DMA_SETUP + transfers * _DMA_TRANSFER + elements

    def _streaming_words(self, words: int, step: int) -> float:
        device, ports = self.device, self.ports
        lanes = min(self.rows, max(1, device.output_ports // ports))
        reads = ports * lanes if self.pitch else ports
        accesses = reads + (ports - self.own_banks) * lanes
        rate = max(lanes if self.own_banks else 1, accesses / device.memory.interleaved_banks)
        gap = LAUNCH - 8 + WRITE * (reads + ports * lanes)
        pieces = math.ceil(words * step * abs(self.stride) / reach(device))
        return CONFIGURE + math.ceil(self.rows / lanes) * (pieces * gap + words * rate)

    def _gathering(self, parts: int, words: int, fields: int, step: int) -> float | None:
        """None if the fabric is too small, or a port cannot step from element to element."""
        device, stride_bits = self.device, self.stride * step * self.bits
        counters = 0 if stride_bits % WORD_BITS == 0 else 1 + (fields == 2)
        pes = 4 * fields - 2 + 2 * counters + 2 * self.is_signed
        together = min(self.ports, device.pes // pes, device.input_ports // fields)
        if not together or stride_bits % BYTE_BITS:
            return None
        rows, banks = self.rows, device.memory.interleaved_banks
        phases = min(rows, WORD_BITS // math.gcd(WORD_BITS, self.pitch * self.bits))
        if self.pitch == self.stride * step * words:
            rows, words, phases = 2, rows * words // 2, 1
        rate = 1.1
        if stride_bits % (WORD_BITS * banks) == 0:
            # Such streams never leave their banks, and those that start in one take turns.
            apart = self.stride * (1 if fields == 2 else words * step)
            starts = (
                port * self.rows * self.pitch + field * apart
                for port in range(together)
                for field in range(fields)
            )
            rate = max(Counter(at * self.bits // WORD_BITS % banks for at in starts).values())
        pieces = math.ceil(words * abs(stride_bits) / WORD_BITS / reach(device))
        gap = LAUNCH + _PIPELINE + WRITE * together * (fields + 1)
        loads = phases * (1 if self.stride * self.bits % WORD_BITS == 0 else parts)
        each = loads * (CONFIGURE + LAUNCH) + parts * rows * (pieces * gap + words * rate)
        return math.ceil(self.ports / together) * each
