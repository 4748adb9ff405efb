"""The simulator's one compiled entry point: the host's accesses, and the time between them."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from tvm import tirx

from tvm_cgra.fabric.device import WORD_BYTES, Device, Registers
from tvm_cgra.fabric.dma import WINDOW_BYTES as DMA_WINDOW_BYTES
from tvm_cgra.fabric.native import Array, Expr, all_of, any_of, cast, choose, negation
from tvm_cgra.fabric.simulator import dma, extrapolation
from tvm_cgra.fabric.simulator.cycle import HOST_MASTER, emit_cycle
from tvm_cgra.fabric.simulator.machine import Machine, wrapping_sum
from tvm_cgra.fabric.simulator.state import Access, Counter, Phase, PortPhase, Problem

REGISTER_CYCLES = 3
"""An access reaches the register in the second of these: a read sees it, a write ends it."""


@cache
def compile_step(device: Device) -> Any:
    """`step(state, memory, idle_cycles, kind, address, value) -> value` for one device."""
    machine = Machine(device)
    kernel, state = machine.kernel, machine.state
    idle, kind, address, value = map(kernel.scalar_parameter, ["idle", "kind", "address", "value"])
    result, started = kernel.variable(0), kernel.let(state.counters[Counter.TOTAL])
    writes, reads, uses_ram = kind == Access.WRITE, kind == Access.READ, kind == Access.RAM
    lead = kernel.let(choose(writes, 2, cast("int32", reads)))
    tail = choose(lead > 0, REGISTER_CYCLES - lead, cast("int32", uses_ram))
    # A loop of two halves, so that the code of a cycle is emitted only once.
    half = kernel.variable(0)
    with kernel.repeat_while(half.value < 2):
        _run(machine, choose(half.value == 0, idle + lead, tail))
        with kernel.when(half.value == 0, state.fault == 0):
            with kernel.when(uses_ram):
                _request_ram(machine, address)
            with kernel.when(lead > 0):
                _access_register(machine, writes, address, value, result)
        half.value += 1
    with kernel.when(uses_ram):
        result.value = tirx.max(state.counters[Counter.TOTAL] - started - idle - 1, 0)
    with kernel.when(reads, state.fault != 0):
        # Whoever is polling stops, and finds the fault afterwards.
        result.value = Registers.DONE | Registers.CONFIGURED
    return kernel.compile(result.value)


def _run(machine: Machine, cycles: Expr) -> None:
    """Pass `cycles`, and then as many as the host's request for a bank takes."""
    kernel, state, host = machine.kernel, machine.state, machine.ports
    left = kernel.variable(cycles)
    with kernel.repeat_while(any_of(left.value > 0, state.bank[host] >= 0), state.fault == 0):
        extrapolating = kernel.let(state.phase == Phase.EXTRAPOLATING)
        with kernel.when(any_of(state.settled != 0, extrapolating)):
            machine.count(Counter.TOTAL, left.value)
            with kernel.when(extrapolating):
                extrapolation.pass_time(machine, left.value)
            with kernel.when(state.bank[host] >= 0):
                state.pointer[state.bank[host]] = HOST_MASTER
                state.bank[host] = -1
            left.value = 0
        with kernel.otherwise():
            emit_cycle(machine)
            left.value -= 1


def _request_ram(machine: Machine, address: Expr) -> None:
    with machine.kernel.when(machine.outside_memory(address)):
        machine.report(Problem.HOST_OUT_OF_BOUNDS, detail=address)
    with machine.kernel.otherwise():
        machine.state.bank[machine.ports] = machine.bank_of(address)


def _access_register(
    machine: Machine, writes: Expr, address: Expr, value: Expr, result: Array
) -> None:
    kernel, state, device = machine.kernel, machine.state, machine.device
    registers, within = device.registers, partial(_within, address)
    is_input = within(registers.input_address(0), registers.input_address(device.input_ports))
    is_output = within(registers.output_address(0), registers.output_address(device.output_ports))
    with kernel.when(within(registers.control, registers.input_address(0))):
        with kernel.when(writes):
            _write_control_unit(machine, address, value)
        with kernel.otherwise():
            result.value = choose(address == registers.status, state.status, 0)
            with kernel.when(address == registers.bitstream):
                result.value = state.bitstream
            with kernel.when(within(registers.total_cycles, registers.bitstream)):
                result.value = state.device_counters[address - registers.total_cycles >> 2]
    with kernel.otherwise():
        with kernel.when(any_of(is_input, is_output)):
            first_output = registers.output_address(0) - 8 * device.columns
            offset = kernel.let(
                address - choose(is_input, registers.input_address(0), first_output)
            )
            port, is_size = offset >> 3, (offset & WORD_BYTES) != 0
            packed = state.stride[port] << Registers.STRIDE_SHIFT | state.size[port]
            old = kernel.let(choose(is_size, packed, state.address[port]))
            with kernel.when(writes), kernel.when(old != value):
                _write_stream(machine, port, is_size, value)
            with kernel.otherwise():
                result.value = old
        with kernel.otherwise():
            _access_other(machine, writes, address, value, result)


def _access_other(
    machine: Machine, writes: Expr, address: Expr, value: Expr, result: Array
) -> None:
    kernel, base = machine.kernel, machine.device.dma_base
    if base is None:
        machine.report(Problem.NO_SUCH_REGISTER, detail=address)
        return
    with kernel.when(_within(address, base, base + DMA_WINDOW_BYTES)):
        dma.access_register(machine, writes, kernel.let(address - base), value, result)
    with kernel.otherwise():
        machine.report(Problem.NO_SUCH_REGISTER, detail=address)


def _within(address: Expr, first: int, end: int) -> Expr:
    return all_of(address >= first, address < end, (address & WORD_BYTES - 1) == 0)


def _write_stream(machine: Machine, port: Expr, is_size: Expr, value: Expr) -> None:
    kernel, state, limit = machine.kernel, machine.state, Device.max_stream_bytes
    live = any_of(is_size, state.size[port] != 0)
    with kernel.when(state.phase != Phase.IDLE, state.port_phase[port] != PortPhase.DONE, live):
        machine.report(Problem.LIVE_STREAM_REWRITTEN, port)
    with kernel.when(is_size):
        upper = value >> Registers.STRIDE_SHIFT & limit
        state.size[port] = value & limit
        state.stride[port] = choose(port < machine.device.columns, upper, 0)
        with kernel.when(state.stride[port] != upper):
            machine.report(Problem.SIZE_CUT, port, value)
    with kernel.otherwise():
        state.address[port] = value


def _write_control_unit(machine: Machine, address: Expr, value: Expr) -> None:
    kernel, state, registers = machine.kernel, machine.state, machine.device.registers
    with kernel.when(address == registers.mode):
        state.mode = value
    with kernel.when(address == registers.bitstream):
        with kernel.when(state.phase == Phase.CONFIGURING, state.bitstream != value):
            machine.report(Problem.CONTROL_DURING_RUN)
        state.bitstream = value
    with kernel.when(address == registers.control):
        state.control = value
        state.settled = 0
        running = kernel.let(state.phase != Phase.IDLE)
        with kernel.when((value & Registers.CLEAR_ALL) != 0):
            state.phase = choose(state.phase == Phase.EXTRAPOLATING, Phase.IDLE, state.phase)
        with kernel.otherwise():
            with kernel.when(
                running, (value & (Registers.CLEAR_STREAMS | Registers.RECONFIGURE)) != 0
            ):
                machine.report(Problem.CONTROL_DURING_RUN)
            with kernel.when(running, (value & Registers.START) != 0):
                machine.report(Problem.START_DURING_RUN)
                state.control &= ~Registers.START
            with kernel.when(negation(running), (value & Registers.START) != 0):
                _start(machine)


def _start(machine: Machine) -> None:
    kernel, state = machine.kernel, machine.state
    with kernel.when((state.control & Registers.RECONFIGURE) != 0, state.configured != 0):
        machine.report(Problem.RECONFIGURED_WITH_START)
    with kernel.when(dma.is_busy(machine)):
        machine.report(Problem.DMA_BESIDE_FABRIC)
    state.launch_words = state.launch_cycles = state.launch_streaming = state.launch_stalled = 0
    state.launch_key = state.digest
    with kernel.loop(machine.ports) as port:
        on = all_of(state.size[port] != 0, (state.control & Registers.CLEAR_STREAMS) == 0)
        with kernel.when(on):
            _check_stream(machine, port)
    machine.count(Counter.LAUNCHES, state.launch_words > 0)
    extrapolation.try_to_extrapolate(machine)


def _check_stream(machine: Machine, port: Expr) -> None:
    kernel, state = machine.kernel, machine.state
    stride = kernel.let(choose(port < machine.device.columns, state.stride[port], WORD_BYTES))
    with kernel.when(state.configured == 0):
        machine.report(Problem.RECONFIGURED_WITH_STREAMS, port)
    with kernel.when(stride == 0):
        machine.report(Problem.ZERO_STRIDE, port)
    with kernel.otherwise():
        words = kernel.let(tirx.truncdiv(state.size[port] + stride - 1, stride))
        with kernel.when(words * stride > Device.max_stream_bytes):
            machine.report(Problem.OFFSET_WRAPS, port, state.size[port] | stride << 16)
        # Checked ahead, since an extrapolated launch makes no accesses.
        first = state.address[port]
        last = wrapping_sum(first, (words - 1) * stride)
        worst = kernel.let(choose(machine.outside_memory(first), first, last))
        with kernel.when(machine.outside_memory(worst)):
            machine.report(Problem.PORT_OUT_OF_BOUNDS, port, worst)
        state.launch_words = tirx.max(state.launch_words, words)
        state.launch_key = extrapolation.mix(state.launch_key, stride * machine.ports + port)
