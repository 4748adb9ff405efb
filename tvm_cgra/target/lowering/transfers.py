"""Replace the copies that were given to the DMA with its register writes."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.fabric import dma
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.fabric.dma import DmaRegister
from tvm_cgra.ir.build import Bindings, Index, index, marked, nothing, sequence, statements
from tvm_cgra.ir.linear import provably_equal, simplify, stride_of
from tvm_cgra.ir.visit import constant_of, find_marks, perfect_nest, rewrite_marks, substitute
from tvm_cgra.target.lowering import marks, registers
from tvm_cgra.target.lowering.cuts import Cut
from tvm_cgra.target.lowering.streams import BYTE_BITS, element_of, load_of, workspace
from tvm_cgra.target.plan import Plan

_TRANSFER = "cgra.transfer"
"""Loops over rows and their elements, whose stores each widen a matrix into consecutive words."""


def can_transfer(value: ir.Expr) -> bool:
    """Whether `value` is just an element, of a width that the DMA reads."""
    return not isinstance(value, tirx.Mul) and element_of(value).bits in dma.ELEMENT_BITS


def transfer(nest: tirx.Stmt) -> tirx.Stmt:
    return marked(_TRANSFER, nest)


def is_plain(length: int | None, step: int | None, pitch: int | None) -> bool:
    """Whether the DMA can follow rows without transposing. Distances are in bytes."""
    if length is None or step is None or pitch is None:
        return False
    gap = pitch - (length - 1) * step
    return 0 <= step <= dma.MOST_SHORT_STEP and 0 <= gap <= dma.MOST_LONG_STEP


def drive_dma(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    if device.dma_base is None:
        return func
    channel = _Channel(device.dma_base)

    def drive(body: tirx.Stmt, _: Plan) -> tirx.Stmt:
        if not find_marks(body, _TRANSFER):
            return body
        driven = rewrite_marks(body, _TRANSFER, lambda mark: channel.copy(mark.body))
        return sequence([channel.claim(), driven])

    return marks.rewrite_products(func, drive)


@dataclass(frozen=True)
class _Channel:
    base: int

    def claim(self) -> tirx.Stmt:
        """Undo whatever earlier transfers left.

        After one that pads on the right, the next would start with padding too. A transfer that
        pads at the top resets that hidden state.
        """
        scratch = workspace("dma_scratch", 2)
        first, size = tirx.BufferLoad(scratch, [index(0)]), index(WORD_BYTES)
        settings = {**dma.GATHERING, DmaRegister.SOURCE_TYPE: 0, DmaRegister.PAD_TOP: WORD_BYTES}
        steps = [
            tirx.AllocBuffer(scratch),
            self._wait(),
            *(self._write(register, value) for register, value in settings.items()),
            self._run(tirx.BufferStore(scratch, first, first.indices), size, size),
            self._write(DmaRegister.PAD_TOP, 0),
        ]
        return marked(marks.SCOPE, sequence(steps))

    def copy(self, nest: tirx.Stmt) -> tirx.Stmt:
        (rows, words), body = perfect_nest(nest)
        stores, names = statements(body), Bindings()
        element, load = element_of(stores[0].value), load_of(stores[0].value)
        size = element.bits // BYTE_BITS
        step, pitch = (index(stride_of(load, loop.loop_var)) for loop in (words, rows))
        abuts = provably_equal(stride_of(stores[0], rows.loop_var), words.extent)
        most = dma.MOST_BYTES // size

        # A step that its register cannot hold leaves transfers of one element, or of one row.
        step_fits = _within(step, dma.MOST_LONG_STEP // size)
        across = Cut.into("words", words.extent, _either(step_fits, most, 1), names)
        known = [constant_of(simplify(n)) for n in (words.extent, step * size, pitch * size)]
        if plain := abuts and across.is_whole and is_plain(*known):
            short, long, is_joined = step, pitch - (words.extent - 1) * step, index(1) > 0
        else:
            pitch_fits = _within(pitch, dma.MOST_SHORT_STEP // size)
            short, long = _either(pitch_fits, pitch, 0), _either(step_fits, step, 0)
            is_joined = tirx.all(pitch_fits, abuts, tirx.EQ(across.count, index(1)))
        down = Cut.into("rows", rows.extent, _either(is_joined, most, 1), names)
        settings: dict[DmaRegister, Index] = {
            DmaRegister.SOURCE_TYPE: dma.ELEMENT_BITS.index(element.bits),
            DmaRegister.SIGN_EXTEND: int(element.is_signed),
            DmaRegister.TRANSPOSED: int(not plain),
            DmaRegister.SOURCE_SHORT_STEP: short * size,
            DmaRegister.SOURCE_LONG_STEP: long * size,
        }

        def part(row: ir.Expr, height: ir.Expr, word: ir.Expr, length: ir.Expr) -> tirx.Stmt:
            firsts = (substitute(s, {rows.loop_var: row, words.loop_var: word}) for s in stores)
            return sequence(self._run(first, height * size, length * size) for first in firsts)

        transfers = down.each(lambda *piece: across.each(lambda *span: part(*piece, *span)))
        setup = [self._write(register, value) for register, value in settings.items()]
        return names.before(*setup, transfers)

    def _run(self, first: tirx.BufferStore, rows_bytes: ir.Expr, row_bytes: ir.Expr) -> tirx.Stmt:
        target = tirx.BufferLoad(first.buffer, first.indices)
        return sequence(
            [
                self._write(DmaRegister.SOURCE, registers.bus_address(load_of(first.value))),
                self._write(DmaRegister.TARGET, registers.bus_address(target)),
                self._write(DmaRegister.ROWS_BYTES, rows_bytes),
                self._write(DmaRegister.ROW_BYTES, row_bytes),
                # The ready bit falls three cycles after the start, which is barely in time.
                tirx.Evaluate(self._status()),
                self._wait(),
            ]
        )

    def _write(self, register: DmaRegister, value: Index) -> tirx.Stmt:
        return registers.write(self.base + register, value)

    def _status(self) -> ir.Expr:
        return tirx.call_extern("int32", "cgra_read", index(self.base + DmaRegister.STATUS))

    def _wait(self) -> tirx.Stmt:
        return tirx.While(tirx.EQ(self._status() & dma.READY, index(0)), nothing())


def _within(value: ir.Expr, most: int) -> ir.Expr:
    return tirx.all(value >= 0, value <= most)


def _either(condition: ir.Expr, then: Index, otherwise: Index) -> ir.Expr:
    return simplify(tirx.Select(condition, index(then), index(otherwise)))
