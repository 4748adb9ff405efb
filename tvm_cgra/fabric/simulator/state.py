"""The simulator's state: one record that the compiled code and Python both read."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

from tvm_cgra.fabric import dma
from tvm_cgra.fabric.bitstream import WORDS_PER_PE
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.fabric.grid import Site

LANES = 16
"""PEs simulated by one vector operation."""
MARGIN = 16
"""Entries before and after the PEs in each per-PE array: the ports, or nothing, as neighbours."""
BUFFERS = 6
"""A PE's elastic buffers: one for each `Side`, then the two operands'."""
FIRST_OPERAND = 4
FIFO_WORDS = 8
PROFILES = 1024
NO_REQUEST = 0x7FFF_FFFF

# The first and last fields of the runs that are zeroed together.
PE_REGISTERS = ("ready", "loaded_words")
STREAM_REGISTERS = ("address", "stride")
PORT_REGISTERS = ("port_phase", "arriving")


class Access(IntEnum):
    """What the host does in one step, after its idle cycles."""

    NONE = 0
    WRITE = 1
    READ = 2
    RAM = 3


class Phase(IntEnum):
    IDLE = 0
    CONFIGURING = 1
    EXECUTING = 2
    FINISHING = 3
    EXTRAPOLATING = 4


class PortPhase(IntEnum):
    IDLE = 0
    LOADING = 1
    LOADED = 2
    STREAMING = 3
    DONE = 4


class Counter(IntEnum):
    """The first four are also the device's own counters, in the order of their registers."""

    TOTAL = 0
    EXECUTING = 1
    CONFIGURING = 2
    STALLED = 3
    LAUNCHES = 4
    LOADS = 5
    EXTRAPOLATED = 6


class Sample(IntEnum):
    """Columns of a profile: sums over the simulated launches of one configuration."""

    KEY = 0
    LAUNCHES = 1
    WORDS = 2
    STREAMING = 3
    DRAINING = 4
    STALLED = 5


class Problem(IntEnum):
    NONE = 0
    # These always stop the simulation.
    HANG = 1
    ENDLESS = 2
    PORT_OUT_OF_BOUNDS = 3
    HOST_OUT_OF_BOUNDS = 4
    NO_SUCH_REGISTER = 5
    DMA_OUT_OF_BOUNDS = 6
    DMA_SETTING = 7
    DMA_BUSY = 8
    DMA_BESIDE_FABRIC = 9
    DMA_STILL_PADS = 10
    # The hazards, which stop it in strict mode only.
    RECONFIGURED_WITH_STREAMS = 11
    RECONFIGURED_WITH_START = 12
    ZERO_STRIDE = 13
    OFFSET_WRAPS = 14
    SIZE_CUT = 15
    LIVE_STREAM_REWRITTEN = 16
    CONTROL_DURING_RUN = 17
    START_DURING_RUN = 18
    ARITHMETIC_SHIFT = 19
    LOAD_CUT_SHORT = 20

    @property
    def is_hazard(self) -> bool:
        return self >= Problem.RECONFIGURED_WITH_STREAMS


def vector_count(device: Device) -> int:
    return -(-device.pes // LANES)


def pe_span(device: Device) -> int:
    return vector_count(device) * LANES + 2 * MARGIN


def pe_index(site: Site, device: Device) -> int:
    """Where a PE, or a port beside the PEs, is in the per-PE arrays."""
    return MARGIN + site.row * device.columns + site.column


def state_layout(device: Device) -> np.dtype:
    """Ports are numbered inputs first, one for each column, then outputs likewise."""
    span, ports = pe_span(device), 2 * device.columns
    banks = device.memory.contiguous_banks + device.memory.interleaved_banks
    words: dict[str, Any] = {
        # The PEs' registers, which a clear zeroes.
        **dict.fromkeys(["ready", "newer", "older", "newer_valid", "older_valid"], (BUFFERS, span)),
        **dict.fromkeys(["result", "result_valid", "initialised", "emitted"], (span,)),
        "branch_valid": (2, span),
        "loaded_words": (MARGIN,),
        # Their configuration, and the wires between them.
        "configuration": (WORDS_PER_PE, span),
        **dict.fromkeys(["out_data", "out_valid", "taken"], (4, span)),
        **dict.fromkeys(["loading", "loading_word", "column"], (span,)),
        # The ports. `bank` has one more entry, for the host.
        **dict.fromkeys(["address", "size", "stride"], (ports,)),
        **dict.fromkeys(["port_phase", "offset", "moved", "head", "held", "arriving"], (ports,)),
        "fifo": (ports, FIFO_WORDS),
        **dict.fromkeys(["arriving_word", "word_index"], (ports,)),
        "bank": (ports + 1,),
        # The banks' arbiters.
        **dict.fromkeys(["pointer", "best_request", "next_pointer"], (banks,)),
        # The control unit.
        **dict.fromkeys(["phase", "control", "mode", "status", "bitstream", "configured"], ()),
        # The DMA.
        "dma": (dma.WINDOW_BYTES // WORD_BYTES,),
        "dma_still_pads": (),
        # The simulation itself.
        **dict.fromkeys(["strict", "ideal_memory", "fault", "settled", "quiet_cycles"], ()),
        **dict.fromkeys(["seen", "subject", "detail"], (len(Problem),)),
        **dict.fromkeys(["digest", "launch_key", "launch_words", "remaining"], ()),
        **dict.fromkeys(["launch_cycles", "launch_streaming", "launch_stalled"], ()),
    }
    longs = {
        "counters": (len(Counter),),
        "device_counters": (Counter.LAUNCHES,),
        "dma_end": (),
        "simulation_budget": (),
        "profiles": (PROFILES, len(Sample)),
    }
    fields = [(name, "i4", shape) for name, shape in words.items()]
    return np.dtype(fields + [(name, "i8", shape) for name, shape in longs.items()], align=True)
