"""The cycles of a product under a plan, estimated quickly enough to rank thousands of plans.

The constants were fitted to the simulator on random shapes and plans. Reports never use them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from tvm import ir, tirx

from tvm_cgra.ir.linear import stride_of
from tvm_cgra.ir.visit import constant_of, find_all
from tvm_cgra.planning.narrow import correction_cycles
from tvm_cgra.planning.packing_costs import packed_words, packing_cycles
from tvm_cgra.planning.prices import LAUNCH, WRITE
from tvm_cgra.planning.room import Room
from tvm_cgra.target.lowering.panels import Panels, scales_copy
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.lowering.streams import load_of, word_load
from tvm_cgra.target.plan import Plan

_SET_UP = 55
"""A load of the bitstream and the registers that launches share."""
_DIFFERENCING = 2
_HOST_ROUND = {"tiles": 33, "diagonals": 73, "cyclic": 60}
"""The host's work for one launch, besides its results and the register writes."""
_HOST_LAP = 3
_HOST_CLAMP = 6
_HOST_REPEATS = 15
"""More of that: for each wrap of a diagonal, and where the ports do not divide a panel."""
_HOST_STEP = 5.7
"""The loop over the results, without its body."""
_HOST_WAIT = (0, 0.4, 0.7, 1.1, 1.2)
"""What an access to C waits for its bank while the fabric runs, by the streams there."""
_SUM_WAITS = 0.4
"""The share of that wait which a load of a sum from interleaved RAM has."""
_STALL_PER_ACCESS = (0, 0.1, 0.1, 0.4, 1.1)
"""What one more access to four banks costs the fabric, by the streams that already use them."""
_STALL_PER_OUTPUT = 0.25
_MIXED_PACES = (0, 0, 0.3, 0.55, 0.55)
"""The slow-down of so many streams that go through four banks at different paces."""
_DMA_RELUCTANCE = 1.03
"""The firmware may have other uses for the DMA, so a near tie goes against it."""
_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Max, tirx.Min, tirx.Select)


@dataclass(frozen=True)
class Cuts:
    """Static panels in numbers: how many there are, and what a port has of each."""

    depths: int
    column_panels: int
    row_panels: int
    m: int
    n: int
    k: int
    is_uneven: bool

    @staticmethod
    def of(panels: Panels) -> Cuts:
        plan, rows, columns = panels.plan, panels.rows, panels.columns
        return Cuts(
            depths=int(panels.depth.count),
            column_panels=int(columns.count),
            row_panels=int(rows.count),
            m=math.ceil(int(rows.size) / plan.rows),
            n=math.ceil(int(columns.size) / plan.columns),
            k=int(panels.depth.size),
            is_uneven=bool(int(rows.total) % plan.rows or int(columns.total) % plan.columns),
        )


@dataclass(frozen=True, eq=False)
class Work:
    """An oriented product, and what the host does for each result besides adding it."""

    product: Product
    start_operations: int
    start_loads: int
    has_run_time_sizes: bool
    """The host then keeps more pointers, and computes more of them."""

    @staticmethod
    def of(product: Product, has_run_time_sizes: bool) -> Work:
        loads = len(find_all(product.start, ir.TensorLoad))
        operations = len(find_all(product.start, _OPERATIONS)) + (constant_of(product.start) != 0)
        return Work(product, operations, loads, has_run_time_sizes)


def product_cycles(work: Work, cuts: Cuts, plan: Plan, room: Room) -> float:
    """`plan` may differ from the one that gave `cuts` in all that leaves them as they are."""
    a, b = packing_cycles(work.product, plan, cuts.m, cuts.n, cuts.k, room.device)
    rounds, last_collect = _Rounds(work, cuts, plan, room).cycles()
    # Copies between launches mean loading the product's bitstream again.
    loads = cuts.row_panels if plan.pack_a else 1
    pipelines = 1 if plan.order == "cyclic" and cuts.n == 1 and not plan.pack_a else cuts.row_panels
    column_panel = b + cuts.row_panels * (a + rounds) + loads * _SET_UP + pipelines * last_collect
    reluctance = _DMA_RELUCTANCE if plan.packer == "dma" else 1
    return cuts.depths * cuts.column_panels * column_panel * reluctance


def _stride(load: ir.TensorLoad, axis: Axis) -> int:
    return constant_of(stride_of(load, axis.var)) or 0


@dataclass(frozen=True)
class _Rounds:
    """The launches of one panel."""

    work: Work
    cuts: Cuts
    plan: Plan
    room: Room

    def cycles(self) -> tuple[float, float]:
        """While the fabric and the host take turns or overlap, and for what the host does last."""
        plan, m, n = self.plan, self.cuts.m, self.cuts.n
        outputs, inputs = plan.rows * plan.columns, plan.rows + plan.columns
        host_round, loops = _HOST_ROUND[plan.order], 1
        host_round += _HOST_REPEATS * (self.cuts.is_uneven and plan.order != "tiles")
        if plan.order == "tiles":
            writes: float = outputs + (plan.rows if m > 1 else plan.columns)
            lengths, loops = {1: m * n}, n if m > 1 else 1
            host_round += _HOST_CLAMP * plan.rows * bool(self.cuts.is_uneven and m > 1)
        elif plan.order == "cyclic":
            writes = outputs + (plan.columns if n > 1 else plan.rows)
            lengths = {m: n}
            host_round += _HOST_LAP * math.ceil((m + n - 1) / n) if n > 1 else 0
        else:
            short = min(m, n)
            writes = (inputs + outputs) * (1 + short / (m + n - 1))
            lengths = dict.fromkeys(range(1, short), 2) | {short: abs(m - n) + 1}
        gap = LAUNCH + _DIFFERENCING * (plan.epilogue == "fabric")
        fabric, host = self._fabric_step(), self._host_step()
        busy = sum(
            count * (WRITE * writes + max(length * fabric + gap, length * host + host_round))
            for length, count in lengths.items()
        )
        return busy, loops * (min(lengths) * host + host_round)

    @property
    def _banks(self) -> int:
        return self.room.device.memory.interleaved_banks

    @cached_property
    def _streams(self) -> int:
        """Those that read interleaved RAM."""
        plan, product = self.plan, self.work.product
        sides = (product.a, plan.pack_a, plan.rows), (product.b, plan.pack_b, plan.columns)
        return -plan.own_banks + sum(
            ports
            for factor, is_packed, ports in sides
            if is_packed or load_of(factor).source not in self.room.spilled
        )

    @property
    def _crowd(self) -> int:
        """The streams for each four banks."""
        return min(math.ceil(self._streams * 4 / self._banks), 4)

    def _fabric_step(self) -> float:
        """The cycles for one result at each output."""
        plan = self.plan
        is_spilled = self.work.product.output.source in self.room.spilled
        accesses = (0 if is_spilled else 1 + self.work.start_loads) + (not plan.has_sums_bank)
        stalls = accesses * _STALL_PER_ACCESS[self._crowd]
        stalls += 0 if plan.has_sums_bank else _STALL_PER_OUTPUT
        pace = max(1, self._streams / self._banks) * self._conflicts()
        return packed_words(self.cuts.k, plan) * pace + plan.rows * plan.columns * stalls

    def _conflicts(self) -> float:
        plan, product, banks = self.plan, self.work.product, self._banks
        sides = [
            (product.a, plan.pack_a, plan.rows, product.row, 1),
            (product.b, plan.pack_b, plan.columns - plan.own_banks, product.column, self.cuts.n),
        ]
        paces: list[int] = []
        in_one_bank = 1.0
        for factor, is_packed, ports, axis, apart in sides:
            load = None if is_packed else word_load(factor)
            if load is not None and load.source in self.room.spilled:
                in_one_bank = max(in_one_bank, ports)
                continue
            pace = 1 if load is None else _stride(load, product.depth) % banks
            paces += [pace] if ports else []
            if pace == 0 and load is not None:
                # Such a stream never leaves its bank, and its neighbour may have the same one.
                distance = apart * _stride(load, axis)
                used = len({port * distance % banks for port in range(ports)})
                in_one_bank = max(in_one_bank, ports / used)
        is_mixed = len(set(paces)) > 1 or paces == [0, 0]
        return max(in_one_bank, 1 + _MIXED_PACES[self._crowd] * is_mixed)

    def _host_step(self) -> float:
        """The cycles to store one result of each output."""
        work, plan = self.work, self.plan
        waits = (1 + work.start_loads + _SUM_WAITS * (not plan.has_sums_bank)) * _HOST_WAIT[
            self._crowd
        ]
        cycles = 2 + work.start_operations + work.start_loads + waits
        cycles += 2 * (plan.epilogue == "host" and plan.order != "tiles")
        cycles += constant_of(work.product.scale) != 1 and not scales_copy(work.product, plan)
        cycles += correction_cycles(work.product, plan) + 2 * work.has_run_time_sizes
        return plan.rows * plan.columns * cycles + _HOST_STEP * (plan.order != "tiles")
