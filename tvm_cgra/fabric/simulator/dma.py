"""The DMA. It runs while the fabric is idle, so a transfer is made and timed at its start."""

from __future__ import annotations

from tvm import tirx

from tvm_cgra.fabric import dma
from tvm_cgra.fabric.device import WORD_BYTES
from tvm_cgra.fabric.dma import DmaRegister
from tvm_cgra.fabric.native import Array, Expr, all_of, any_of, cast, choose, negation
from tvm_cgra.fabric.simulator.machine import Machine, wrapping_sum
from tvm_cgra.fabric.simulator.state import Counter, Phase, Problem

_READ_MASTER, _WRITE_MASTER = 3, 4
_READ_AHEAD_WORDS = 3
_START_AND_END_CYCLES = 4
_SIZES = (DmaRegister.ROW_BYTES, DmaRegister.ROWS_BYTES)
_MOST = {
    DmaRegister.ROW_BYTES: dma.MOST_BYTES,
    DmaRegister.ROWS_BYTES: dma.MOST_BYTES,
    DmaRegister.SOURCE_TYPE: len(dma.ELEMENT_BITS) - 1,
}
_MOST_IF_USED = {
    DmaRegister.SOURCE_SHORT_STEP: dma.MOST_SHORT_STEP,
    DmaRegister.SOURCE_LONG_STEP: dma.MOST_LONG_STEP,
    DmaRegister.SIGN_EXTEND: 1,
    DmaRegister.TRANSPOSED: 1,
}
"""The settings that make no difference to a transfer of one word."""


def is_busy(machine: Machine) -> Expr:
    return machine.state.counters[Counter.TOTAL] < machine.state.dma_end


def access_register(
    machine: Machine, writes: Expr, offset: Expr, value: Expr, result: Array
) -> None:
    kernel, state = machine.kernel, machine.state
    with kernel.when(writes):
        with kernel.when(is_busy(machine)):
            machine.report(Problem.DMA_BUSY)
        state.dma[offset >> 2] = value
        with kernel.when(offset == int(DmaRegister.PAD_RIGHT), value != 0):
            state.dma_still_pads = 1
        with kernel.when(offset == int(DmaRegister.ROW_BYTES), value != 0):
            _start(machine)
    with kernel.otherwise():
        status = choose(is_busy(machine), 0, dma.READY)
        result.value = choose(offset == int(DmaRegister.STATUS), status, state.dma[offset >> 2])


def _setting(machine: Machine, register: DmaRegister) -> Expr:
    return machine.state.dma[register // WORD_BYTES]


def _start(machine: Machine) -> None:
    kernel, state = machine.kernel, machine.state
    with kernel.when(state.phase != Phase.IDLE):
        machine.report(Problem.DMA_BESIDE_FABRIC)
    size = kernel.let(WORD_BYTES >> (_setting(machine, DmaRegister.SOURCE_TYPE) & 3))
    wrong = {r: _setting(machine, r) != value for r, value in dma.GATHERING.items()}
    wrong |= {r: cast("uint32", _setting(machine, r)) > most for r, most in _MOST.items()}
    is_one_word = all_of(
        size == WORD_BYTES, *(_setting(machine, register) == WORD_BYTES for register in _SIZES)
    )
    for register, most in _MOST_IF_USED.items():
        is_cut = cast("uint32", _setting(machine, register)) > most
        wrong[register] = all_of(is_cut, negation(is_one_word))
    pads = _setting(machine, DmaRegister.PAD_TOP) != 0
    pads_a_word = all_of(is_one_word, _setting(machine, DmaRegister.PAD_TOP) == WORD_BYTES)
    wrong[DmaRegister.PAD_TOP] = all_of(pads, negation(pads_a_word))
    for register in _SIZES:
        count = _setting(machine, register)
        wrong[register] = any_of(wrong[register], count == 0, (count & size - 1) != 0)
    culprit = kernel.variable(-1)
    for register, is_wrong in wrong.items():
        culprit.value = choose(is_wrong, int(register), culprit.value)
    with kernel.when(culprit.value >= 0):
        machine.report(Problem.DMA_SETTING, culprit.value, state.dma[culprit.value >> 2])
    with kernel.when(state.dma_still_pads != 0, negation(pads)):
        machine.report(Problem.DMA_STILL_PADS)
    state.dma_still_pads = 0
    with kernel.when(state.fault == 0):
        _transfer(machine, size, pads)


def _transfer(machine: Machine, size: Expr, pads: Expr) -> None:
    """Each turn is a cycle of the reader and the writer, which a short queue joins."""
    kernel, state = machine.kernel, machine.state
    length, rows = (
        kernel.let(tirx.truncdiv(_setting(machine, register), size)) for register in _SIZES
    )
    short, long = (
        _setting(machine, step)
        for step in (DmaRegister.SOURCE_SHORT_STEP, DmaRegister.SOURCE_LONG_STEP)
    )
    is_transposed = _setting(machine, DmaRegister.TRANSPOSED) != 0
    source, row_start = (kernel.variable(_setting(machine, DmaRegister.SOURCE)) for _ in range(2))
    filled, written = (kernel.variable(_setting(machine, DmaRegister.TARGET)) for _ in range(2))
    row = kernel.variable(choose(pads, -1, 0))
    column, held, arriving = (kernel.variable(0) for _ in range(3))
    state.dma_end = state.counters[Counter.TOTAL] + _START_AND_END_CYCLES
    with kernel.repeat_while(
        any_of(row.value < rows, filled.value != written.value), state.fault == 0
    ):
        wants_read = kernel.let(all_of(row.value < rows, held.value < _READ_AHEAD_WORDS))
        for address in (source.value, filled.value):
            with kernel.when(wants_read, machine.outside_memory(address)):
                machine.report(Problem.DMA_OUT_OF_BOUNDS, detail=address)
        with kernel.when(state.fault == 0):
            reads, writes = _arbitrate(machine, wants_read, source, held.value > 0, written)
            held.value += arriving.value - cast("int32", writes)
            written.value += cast("int32", writes) * WORD_BYTES
            arriving.value = reads
            state.dma_end += 1
            with kernel.when(reads):
                element = _element(machine, source.value, size)
                machine.memory_words[filled.value >> 2] = choose(row.value < 0, 0, element)
                filled.value += WORD_BYTES
                column.value += 1
                with kernel.when(column.value < length):
                    source.value = wrapping_sum(source.value, choose(is_transposed, long, short))
                with kernel.otherwise():
                    with kernel.when(row.value >= 0):
                        row_start.value = wrapping_sum(row_start.value, short)
                        onward = wrapping_sum(source.value, long)
                        source.value = choose(is_transposed, row_start.value, onward)
                    row.value += 1
                    column.value = 0


def _arbitrate(
    machine: Machine, wants_read: Expr, source: Array, wants_write: Expr, target: Array
) -> tuple[Expr, Expr]:
    """Whether the reader and the writer get their banks."""
    kernel, state = machine.kernel, machine.state
    from_bank, to_bank = (kernel.let(machine.bank_of(at.value)) for at in (source, target))
    clash = kernel.let(all_of(wants_read, wants_write, from_bank == to_bank))
    pointer = kernel.let(state.pointer[choose(clash, from_bank, 0)])
    reader_wins = (pointer ^ _READ_MASTER) < (pointer ^ _WRITE_MASTER)
    reads = kernel.let(all_of(wants_read, any_of(negation(clash), reader_wins)))
    writes = kernel.let(all_of(wants_write, negation(all_of(clash, reader_wins))))
    with kernel.when(reads):
        state.pointer[from_bank] = _READ_MASTER
    with kernel.when(writes):
        state.pointer[to_bank] = _WRITE_MASTER
    with kernel.when(clash):
        state.pointer[to_bank] = choose(pointer == _READ_MASTER, _WRITE_MASTER, _READ_MASTER)
    return reads, writes


def _element(machine: Machine, address: Expr, size: Expr) -> Expr:
    """The element at an address, widened to a word."""
    word = cast("uint32", machine.memory_words[address >> 2])
    spare = cast("uint32", (WORD_BYTES - size) * 8)
    raised = word >> cast("uint32", (address & WORD_BYTES - size) * 8) << spare
    signed = cast("int32", raised) >> cast("int32", spare)
    extends = _setting(machine, DmaRegister.SIGN_EXTEND) != 0
    return choose(extends, signed, cast("int32", raised >> spare))
