"""The RAM that a function's own data leaves for the workspace of its products."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import DataType, s_tir, tirx

from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, is_buffer
from tvm_cgra.target.cgen.memory import contiguous_room
from tvm_cgra.target.plan import Plan

_BITSTREAMS = 6
_WORDS_PER_PE = 5
_LEFT_TO_THE_FIRMWARE = 4096
# Arguments of unknown size may be large, so the workspace takes only this share of their RAM.
_SHARE_BESIDE_UNKNOWN = 0.2


@dataclass(frozen=True)
class Room:
    """Free bytes."""

    interleaved: int
    contiguous: int
    device: Device

    @staticmethod
    def beside(func: tirx.PrimFunc, device: Device) -> Room:
        """What is left once the buffers are placed, or all the RAM where they never will fit."""
        memory = device.memory
        whole = Room(
            memory.interleaved_bytes - _BITSTREAMS * device.pes * _WORDS_PER_PE * WORD_BYTES,
            contiguous_room(memory),
            device,
        )
        temporaries = [
            b for block in find_all(func.body, s_tir.SBlock) for b in block.alloc_buffers
        ]
        sizes = [_bytes(buffer) for buffer in (*func.params, *temporaries) if is_buffer(buffer)]
        interleaved, contiguous = whole.interleaved, whole.contiguous
        for size in filter(None, sizes):
            if size <= interleaved:
                interleaved -= size
            else:
                contiguous -= size
        if contiguous < 0:
            return whole
        if None in sizes:
            interleaved = int(interleaved * _SHARE_BESIDE_UNKNOWN)
        return Room(interleaved, contiguous, device)

    @property
    def bank_words(self) -> int:
        """The most words of each stream that has a contiguous bank to itself."""
        memory = self.device.memory
        bank = memory.contiguous_bank_bytes
        # The second stream starts a whole bank after the first, which starts on a boundary.
        left = self.contiguous - (-memory.code_bytes % bank) - bank - _LEFT_TO_THE_FIRMWARE
        return max(0, min(bank, left)) // WORD_BYTES

    def holds(self, plan: Plan) -> bool:
        own_banks = plan.own_banks
        words = 2 * plan.rows * plan.columns * (plan.panel_rows + 1)
        words += plan.pack_a * plan.rows * plan.a_words
        words += plan.pack_b * (plan.columns - own_banks) * plan.b_words
        if plan.placement != "interleaved" and self.bank_words < (plan.b_words if own_banks else 1):
            return False
        return words * WORD_BYTES <= self.interleaved


def _bytes(buffer: tirx.Var) -> int | None:
    """With room to align the next buffer; None where the size is known only at run time."""
    elements = 1
    for extent in map(constant_of, buffer.ty.shape):
        if extent is None:
            return None
        elements *= extent
    return -(-elements * DataType(dtype_of(buffer)).bits // 128) * 16
