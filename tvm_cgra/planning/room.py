"""The RAM that a function's own data leaves for the workspace of its products."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import DataType, s_tir, tirx

from tvm_cgra.fabric.bitstream import WORDS_PER_PE
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, is_buffer
from tvm_cgra.target.cgen.memory import contiguous_room, spilled_arrays
from tvm_cgra.target.plan import Plan

_BITSTREAMS = 6
_LEFT_TO_THE_FIRMWARE = 4096
# Arguments of unknown size may be large, so the workspace takes only this share of their RAM.
_SHARE_BESIDE_UNKNOWN = 0.2


@dataclass(frozen=True)
class Room:
    """Free bytes."""

    interleaved: int
    contiguous: int
    device: Device
    spilled: frozenset[tirx.Var] = frozenset()
    """The buffers that must lie in the contiguous banks."""

    @staticmethod
    def beside(func: tirx.PrimFunc, device: Device) -> Room:
        """What is left once the buffers are placed, or all the RAM where they never will fit."""
        memory = device.memory
        whole = Room(
            memory.interleaved_bytes - _BITSTREAMS * device.pes * WORDS_PER_PE * WORD_BYTES,
            contiguous_room(memory),
            device,
        )
        temporaries = [
            b for block in find_all(func.body, s_tir.SBlock) for b in block.alloc_buffers
        ]
        buffers = {b: _bytes(b) for b in (*func.params, *temporaries) if is_buffer(b)}
        sizes = {buffer: size or 0 for buffer, size in buffers.items()}
        spilled = frozenset(spilled_arrays(sizes, whole.interleaved, whole.contiguous))
        low = sum(sizes[buffer] for buffer in spilled)
        interleaved = whole.interleaved - (sum(sizes.values()) - low)
        if interleaved < 0:
            return whole
        if None in buffers.values():
            interleaved = int(interleaved * _SHARE_BESIDE_UNKNOWN)
        return Room(interleaved, whole.contiguous - low, device, spilled)

    def bank_words(self, streams: int) -> int:
        """The most words of each of so many streams that have contiguous banks to themselves."""
        bank = self.device.memory.contiguous_bank_bytes
        left = self.contiguous - _LEFT_TO_THE_FIRMWARE
        if streams > 1:
            # The second starts a whole bank after the first, which starts on a boundary.
            left -= self._first_bank + bank
        return max(0, min(bank, left)) // WORD_BYTES

    def holds(self, plan: Plan, other_words: int = 0) -> bool:
        """Whether a plan's workspace fits, beside so many more words of interleaved RAM."""
        sums = sums_words(plan)
        if plan.own_banks and plan.b_words > self.bank_words(plan.own_banks):
            return False
        beside_copies = self.contiguous - plan.own_banks * plan.b_words * WORD_BYTES
        if plan.has_sums_bank and sums * WORD_BYTES > min(beside_copies, self._first_bank):
            return False
        words = other_words + (0 if plan.has_sums_bank else sums)
        words += plan.pack_a * plan.rows * plan.a_words
        words += plan.pack_b * (plan.columns - plan.own_banks) * plan.b_words
        return words * WORD_BYTES <= self.interleaved

    @property
    def _first_bank(self) -> int:
        """The bytes from the end of the code to the next bank."""
        memory = self.device.memory
        return -memory.code_bytes % memory.contiguous_bank_bytes


def sums_words(plan: Plan) -> int:
    return 2 * plan.rows * plan.columns * (plan.panel_rows + 1)


def _bytes(buffer: tirx.Var) -> int | None:
    """With room to align the next buffer; None where the size is known only at run time."""
    elements = 1
    for extent in map(constant_of, buffer.ty.shape):
        if extent is None:
            return None
        elements *= extent
    return -(-elements * DataType(dtype_of(buffer)).bits // 128) * 16
