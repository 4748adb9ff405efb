"""Compiling a program once, and running it in the simulator's memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import Device, DeviceFault, Soc
from tvm_cgra.fabric.native import aligned_zeros
from tvm_cgra.host import Arguments, Inputs, Outputs, bind_arguments
from tvm_cgra.host.executable import opt_level_for, take_one_table
from tvm_cgra.host.llvm import build_module, lower_for_llvm
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.scalars import scalar_type, type_of
from tvm_cgra.target import cgen
from tvm_cgra.target.cosim import bus
from tvm_cgra.target.cosim.instrument import Instrumenter, irrelevant_to_timing
from tvm_cgra.target.cosim.model import time_program
from tvm_cgra.target.cosim.outlining import outline

Progress = Callable[[int], None]
"""Told the device's cycle count a few times a second."""

_PROGRESS_SECONDS = 0.2


@dataclass(frozen=True)
class Cycles:
    """One call, from entry to return. The four parts add up to `total`."""

    total: int
    configuring: int
    streaming: int
    """The fabric ran, and every port that asked for memory got it."""
    stalled: int
    """The fabric ran, and a port waited for a bank."""
    host: int
    """The fabric was idle."""
    launches: int
    extrapolated: int
    """How many of the streaming and stalled cycles were predicted and not simulated."""


@dataclass(frozen=True)
class Run:
    outputs: Outputs | None
    """None if only cycles were counted, or if any were extrapolated."""
    cycles: Cycles


class Program:
    """The flat program that becomes the device's C, compiled for this machine.

    With `cycles_only`, the host leaves out the work that cannot change the count of cycles.
    """

    @room_for_nesting()
    def __init__(self, func: tirx.PrimFunc, device: Device, *, cycles_only: bool = False) -> None:
        self.flat = flat = cgen.prepare(func, device)
        self._cycles_only = cycles_only
        self._uses_device = flat.drives_device
        self._sizes = [size for slot in flat.slots for size in slot.sizes]
        self._temporaries = [temporary.buffer for temporary in flat.temporaries]
        statics = [slot.var for slot in flat.slots if slot.parameter.static_data is not None]
        link, ram = bus.declare_link(), tirx.Var("ram", "int32")
        skipped = irrelevant_to_timing(flat.body) if cycles_only else set()
        timeline = time_program(flat.body, [*statics, *self._temporaries])
        body = Instrumenter(device, link, ram, skipped).block(timeline)
        params = [link, *(slot.var for slot in flat.slots), *self._temporaries]
        lowered = outline(lower_for_llvm(tirx.PrimFunc(params, body)))
        entry = take_one_table(lowered, [ram, *self._sizes])
        # Arguments may overlap, and temporaries take turns in a pool.
        self._entry = entry.without_attr("tirx.noalias")
        self._compiled: dict[int, Callable[[np.ndarray], None]] = {}

    @room_for_nesting()
    def run(
        self,
        inputs: Inputs,
        *,
        cycle_budget: int | None = None,
        progress: Progress | None = None,
        addresses: Mapping[str, int] | None = None,
    ) -> Run:
        """Call the function on a device fresh from reset. A `DeviceFault` says what went wrong.

        Once the fabric has run for `cycle_budget` cycles, launches are only timed. `addresses`
        moves buffer arguments, by key; where they overlap, the later one's input is kept.
        """
        arguments = bind_arguments(self.flat.source, inputs)
        places, end = self._place(arguments, addresses or {})
        soc = Soc(self.flat.device, end) if self._uses_device else None
        if soc is not None and cycle_budget is not None:
            soc.extrapolate_after(cycle_budget)
        ram, link = aligned_zeros(end) if soc is None else soc.memory, bus.new_link(soc)
        memory = dict(arguments.memory)
        for slot in self.flat.slots:
            if slot.var in places:
                key = slot.parameter.key
                memory[key] = ram[places[slot.var] :][: arguments.memory[key].size]
                memory[key][:] = arguments.memory[key]

        table = [scalar_type("int32").wrap(ram.ctypes.data)]
        table += [arguments.sizes[size] for size in self._sizes]
        table += [link.ctypes.data]
        table += [memory[slot.parameter.key].ctypes.data for slot in self.flat.slots]
        table += [ram.ctypes.data + places[buffer] for buffer in self._temporaries]
        _call(self._compile(arguments), np.array([*table, 0], np.int64), link, soc, progress)
        cycles = _cycles(link, soc)
        is_computed = not self._cycles_only and not cycles.extrapolated
        return Run(arguments.outputs(memory) if is_computed else None, cycles)

    def _place(
        self, arguments: Arguments, addresses: Mapping[str, int]
    ) -> tuple[dict[tirx.Var, int], int]:
        """The address of every buffer, and the first address past them all."""
        layout = self.flat.memory_map(arguments.sizes)
        places, end = dict(layout.addresses), layout.end
        buffers = {s.parameter.key: s.var for s in self.flat.slots if s.parameter.is_buffer}
        for key, address in addresses.items():
            if key not in buffers:
                raise CgraError(f"cannot place {key!r}: the buffers are {', '.join(buffers)}")
            size = max(1, type_of(buffers[key]).bits // 8)
            if address < 0 or address % size:
                raise CgraError(
                    f"{key} needs an address that is a multiple of {size}, not {address}"
                )
            places[buffers[key]] = address
        for key, buffer in buffers.items():
            end = max(end, places[buffer] + arguments.memory[key].size)
        return places, end

    def _compile(self, arguments: Arguments) -> Callable[[np.ndarray], None]:
        level = max([opt_level_for(self.flat.body, arguments.sizes), *self._compiled])
        if level not in self._compiled:
            helpers = [bus.routine(self.flat.device)] if self._uses_device else []
            module = build_module(self._entry, level, helpers)
            self._compiled[level] = module[self._entry.attrs["global_symbol"]]
        return self._compiled[level]


def simulate(
    func: tirx.PrimFunc,
    device: Device,
    inputs: Inputs,
    *,
    cycle_budget: int | None = None,
    progress: Progress | None = None,
    addresses: Mapping[str, int] | None = None,
    cycles_only: bool = False,
) -> Run:
    """Compile `func` and run it once; see `Program`."""
    program = Program(func, device, cycles_only=cycles_only)
    return program.run(inputs, cycle_budget=cycle_budget, progress=progress, addresses=addresses)


def _call(
    entry: Callable[[np.ndarray], None],
    table: np.ndarray,
    link: np.ndarray,
    soc: Soc | None,
    progress: Progress | None,
) -> None:
    """Run the program in a thread, so that this one can report and be interrupted."""
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(entry, table)
        try:
            while wait([call], _PROGRESS_SECONDS).not_done:
                if progress is not None:
                    progress(_total(link, soc))
        finally:
            link[bus.Field.CANCELLED] = 1
        call.result()
    if soc is not None:
        soc.check()
    if link[bus.Field.VAIN_POLLS] >= bus.MOST_VAIN_POLLS:
        raise DeviceFault("the host waits for ever for the done bit: nothing was started")


def _total(link: np.ndarray, soc: Soc | None) -> int:
    unseen = round(link[bus.Field.PENDING] + link[bus.Field.SKIPPED])
    return unseen if soc is None else unseen + soc.cycle


def _cycles(link: np.ndarray, soc: Soc | None) -> Cycles:
    total = _total(link, soc)
    if soc is None:
        return Cycles(total, 0, 0, 0, total, 0, 0)
    counted = soc.counters
    return Cycles(
        total=total,
        configuring=counted.configuring,
        streaming=counted.executing - counted.stalled,
        stalled=counted.stalled,
        host=total - counted.configuring - counted.executing,
        launches=counted.launches,
        extrapolated=counted.extrapolated,
    )
