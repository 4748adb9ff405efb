"""The register accesses that drive the fabric."""

from __future__ import annotations

from tvm import ir, tirx

from tvm_cgra.fabric.device import Registers
from tvm_cgra.ir.build import Index, assign, index, nothing, scalar, sequence, value_of, when

# A load takes under 100 cycles, and a poll at least 5.
_POLLS_BEFORE_RESET = 64


def write(register: int, value: Index) -> tirx.Stmt:
    return tirx.Evaluate(tirx.call_extern("int32", "cgra_write", index(register), index(value)))


def bus_address(element: ir.TensorLoad) -> ir.Expr:
    return tirx.call_extern("int32", "cgra_address", tirx.address_of(element))


def wait_until_done(registers: Registers, meanwhile: tirx.Stmt | None = None) -> tirx.Stmt:
    return tirx.While(is_busy(registers), nothing() if meanwhile is None else meanwhile)


def start(registers: Registers) -> tirx.Stmt:
    return write(registers.control, registers.START)


def start_loading(registers: Registers, bitstream: tirx.Var) -> tirx.Stmt:
    """Load a bitstream in a launch of its own, whose end flushes the stray tokens of the change."""
    return sequence(
        [
            write(registers.control, registers.CLEAR_STREAMS | registers.RECONFIGURE),
            write(registers.bitstream, bus_address(tirx.BufferLoad(bitstream, [index(0)]))),
            start(registers),
        ]
    )


def claim(registers: Registers, bitstream: tirx.Var) -> tirx.Stmt:
    """Load a bitstream whatever ran before, and leave the done bit set, which every wait needs.

    A start is lost while someone else's launch hangs. Only clearing everything ends such a launch,
    and that also clears the caller's cycle counters, so it is the last resort.
    """
    polls = scalar("polls")
    reset = sequence(
        [write(registers.control, registers.CLEAR_ALL), start_loading(registers, bitstream)]
    )
    count = [
        assign(polls, value_of(polls) + 1),
        when(tirx.EQ(value_of(polls), index(_POLLS_BEFORE_RESET)), reset),
    ]
    attempt = [
        tirx.AllocBuffer(polls),
        assign(polls, 0),
        start_loading(registers, bitstream),
        wait_until_done(registers, sequence(count)),
    ]
    return sequence(attempt)


def is_busy(registers: Registers) -> ir.Expr:
    status = tirx.call_extern("int32", "cgra_read", index(registers.status))
    return tirx.EQ(status & registers.DONE, index(0))
