"""Putting the simulator's faults and hazards into words."""

from __future__ import annotations

from typing import Any

from tvm_cgra.fabric.bitstream import WORD_MASK
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.grid import Site
from tvm_cgra.fabric.simulator.cycle import LIVELOCK_CYCLES
from tvm_cgra.fabric.simulator.hang import explain_hang, port_name
from tvm_cgra.fabric.simulator.state import Problem

_OUTSIDE = " reaches address {detail:#x}, outside the {ram:#x} bytes of RAM"
_MESSAGES = {
    Problem.ENDLESS: "the launch never ends: the offset of {port} never reaches its size",
    Problem.PORT_OUT_OF_BOUNDS: "{port}" + _OUTSIDE,
    Problem.HOST_OUT_OF_BOUNDS: "the host" + _OUTSIDE,
    Problem.NO_SUCH_REGISTER: "the device has no register at {detail:#x}",
    Problem.DMA_OUT_OF_BOUNDS: "the DMA" + _OUTSIDE,
    Problem.DMA_SETTING: "the DMA is started with {detail:#x} in its register at offset "
    "{subject:#x}; only a transfer of a matrix into consecutive words is simulated",
    Problem.DMA_STILL_PADS: "the DMA was set to pad on the right, which spoils the next transfer; "
    "reset it with a transfer that pads at the top",
    Problem.DMA_BUSY: "a register of the DMA is written during a transfer; wait for its ready bit",
    Problem.DMA_BESIDE_FABRIC: "the DMA and the fabric run at once, which is not simulated",
    Problem.RECONFIGURED_WITH_STREAMS: "a bitstream is loaded while {port} has a size, so stray "
    "tokens can corrupt the output; load it in a launch of its own, with every size 0",
    Problem.RECONFIGURED_WITH_START: "a new configuration is requested in the same write as the "
    "start; the request needs a write of its own, before",
    Problem.ZERO_STRIDE: "{port} has a size but a stride of 0, so it never ends",
    Problem.OFFSET_WRAPS: "the 16-bit offset of {port} wraps before it reaches the size {low} "
    "in strides of {high}",
    Problem.SIZE_CUT: "the size {detail} of {port} does not fit 16 bits and is cut to {low}",
    Problem.LIVE_STREAM_REWRITTEN: "a register of {port} is rewritten during a launch, "
    "which redirects the stream",
    Problem.CONTROL_DURING_RUN: "the streams are cleared or the bitstream is changed during a "
    "launch, which redirects the ports",
    Problem.START_DURING_RUN: "a start during a launch is lost; wait for the done bit first",
    Problem.ARITHMETIC_SHIFT: "{pe} uses sra, which on this device shifts in zeros, like srl",
    Problem.LOAD_CUT_SHORT: "the last word of the bitstream reached column {subject} after loading "
    "had ended, because the host held its bank; keep the host off the bitstream's banks "
    "while it loads",
}


def describe(problem: Problem, state: Any, device: Device, ram_bytes: int) -> str:
    subject, detail = int(state["subject"][problem]), int(state["detail"][problem]) & WORD_MASK
    if problem == Problem.HANG:
        busy = f" (no word has passed a port for {LIVELOCK_CYCLES} cycles)" if detail else ""
        return "\n  ".join([f"the launch hangs{busy}:", *explain_hang(state, device)])
    return _MESSAGES[problem].format(
        port=port_name(subject, device),
        pe=Site(*divmod(subject, device.columns)),
        subject=subject,
        detail=detail,
        low=detail & 0xFFFF,
        high=detail >> 16,
        ram=ram_bytes,
    )
