"""The simulated device and its RAM, as the host sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.bitstream import WORD_MASK, signed
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.fabric.native import aligned_zeros, new_record
from tvm_cgra.fabric.simulator.diagnosis import describe
from tvm_cgra.fabric.simulator.state import (
    MARGIN,
    NO_REQUEST,
    Access,
    Counter,
    Problem,
    pe_span,
    state_layout,
)
from tvm_cgra.fabric.simulator.step import compile_step

_MAX_MEMORY_BYTES = (1 << 31) - WORD_BYTES
_LONGEST_STEP = 1 << 30
_POLL_CYCLES = 4096


class DeviceFault(CgraError):
    """The simulated device hung, left its memory, or was driven in a hazardous way."""


@dataclass(frozen=True)
class Counters:
    """Totals since the simulation began. Writes to the device's own counters leave them alone."""

    configuring: int
    executing: int
    stalled: int
    """Cycles in which a port's request for memory was refused."""
    launches: int
    """Starts with at least one stream."""
    loads: int
    extrapolated: int
    """The executing cycles that were predicted and not simulated."""

    @property
    def simulated(self) -> int:
        return self.executing - self.extrapolated


class Soc:
    """A device fresh from reset.

    `memory_bytes` enlarges the RAM with more interleaved words. With `strict` off, hazards take
    their course and are listed in `hazards`. With `ideal_memory`, no port waits for a bank.

    Compiled code drives it through `step(state, memory, idle_cycles, kind, address, value)`, where
    `kind` is an `Access`, and calls `check` afterwards.
    """

    def __init__(
        self,
        device: Device,
        memory_bytes: int | None = None,
        *,
        strict: bool = True,
        ideal_memory: bool = False,
    ) -> None:
        size = max(memory_bytes or 0, device.memory.total_bytes)
        if size > _MAX_MEMORY_BYTES:
            raise CgraError(
                f"the simulator has at most {_MAX_MEMORY_BYTES} bytes of RAM, not {size}"
            )
        self.device = device
        self.memory = aligned_zeros(size + -size % WORD_BYTES)
        self.step = compile_step(device)
        self.state, self._fields = new_record(state_layout(device))
        fields = self._fields
        fields["strict"], fields["ideal_memory"] = strict, ideal_memory
        fields["column"] = (np.arange(pe_span(device)) - MARGIN) % device.columns
        fields["best_request"] = fields["next_pointer"] = NO_REQUEST
        fields["bank"] = -1
        fields["simulation_budget"] = np.iinfo(np.int64).max

    @property
    def cycle(self) -> int:
        return int(self._fields["counters"][Counter.TOTAL])

    @property
    def counters(self) -> Counters:
        counts = zip(Counter, self._fields["counters"].tolist(), strict=True)
        return Counters(**{name.name.lower(): n for name, n in counts if name != Counter.TOTAL})

    @property
    def hazards(self) -> list[str]:
        """The first occurrence of each kind of hazard so far."""
        seen = [kind for kind in Problem if kind.is_hazard and self._fields["seen"][kind]]
        return [describe(kind, self._fields, self.device, self.memory.size) for kind in seen]

    def words_moved(self) -> tuple[list[int], list[int]]:
        """How many words each input and each output has moved in the launch under way."""
        moved, columns = self._fields["moved"].tolist(), self.device.columns
        return moved[: self.device.input_ports], moved[columns:][: self.device.output_ports]

    def write(self, address: int, value: int) -> None:
        """Write a register, which takes three cycles."""
        self._step(0, Access.WRITE, address, value)

    def read(self, address: int) -> int:
        """Read a register, which takes three cycles. The value is unsigned."""
        return self._step(0, Access.READ, address) & WORD_MASK

    def access_ram(self, address: int) -> int:
        """Compete for a bank as the host's load or store would. Returns the cycles lost."""
        return self._step(0, Access.RAM, address)

    def advance(self, cycles: int) -> None:
        for done in range(0, cycles, _LONGEST_STEP):
            self._step(min(cycles - done, _LONGEST_STEP), Access.NONE)

    def launch(self) -> None:
        """Start, and wait for the end. Looks seldom, so `cycle` runs on past it."""
        registers = self.device.registers
        self.write(registers.control, registers.START)
        while not self._step(_POLL_CYCLES, Access.READ, registers.status) & registers.DONE:
            pass

    def configure(self, words: Sequence[int], address: int) -> None:
        """Store a bitstream at `address` and load it in a launch with every stream off."""
        registers = self.device.registers
        self.words(address, len(words))[:] = [signed(word) for word in words]
        self.write(registers.control, registers.CLEAR_STREAMS | registers.RECONFIGURE)
        self.write(registers.bitstream, address)
        self.launch()

    def set_input(self, port: int, address: int, count: int, stride: int = WORD_BYTES) -> None:
        registers = self.device.registers
        self.write(registers.input_address(port), address)
        self.write(
            registers.input_size(port), stride << registers.STRIDE_SHIFT | _size(count, stride)
        )

    def set_output(self, port: int, address: int, count: int) -> None:
        self.write(self.device.registers.output_address(port), address)
        self.write(self.device.registers.output_size(port), _size(count, WORD_BYTES))

    def words(self, address: int, count: int) -> np.ndarray:
        """A writable int32 view of RAM, from the word that holds `address`."""
        start = address // WORD_BYTES
        if start < 0 or (start + count) * WORD_BYTES > self.memory.size:
            raise CgraError(
                f"{count} words at {address:#x} leave the {self.memory.size:#x} bytes of RAM"
            )
        return self.memory.view(np.int32)[start : start + count]

    def extrapolate_after(self, cycles: int) -> None:
        """Once `cycles` of execution have been simulated, only time launches where possible.

        Such a launch moves no data. One that is unlike those simulated so far is still simulated.
        """
        self._fields["simulation_budget"] = cycles

    def check(self) -> None:
        """Raise the fault that stopped the simulation, if one did."""
        if fault := Problem(int(self._fields["fault"])):
            raise DeviceFault(describe(fault, self._fields, self.device, self.memory.size))

    def _step(self, idle: int, kind: Access, address: int = 0, value: int = 0) -> int:
        result = self.step(self.state, self.memory, idle, int(kind), signed(address), signed(value))
        self.check()
        return int(result)


def _size(count: int, stride: int) -> int:
    if not 0 <= count * stride <= Device.max_stream_bytes:
        raise CgraError(
            f"a stream spans at most {Device.max_stream_bytes} bytes, "
            f"not {count} words x {stride} = {count * stride}"
        )
    return count * stride
