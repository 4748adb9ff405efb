"""One clock cycle of the ports, the memory banks and the control unit around the PEs."""

from __future__ import annotations

from tvm import tirx

from tvm_cgra.fabric import bitstream as bits
from tvm_cgra.fabric.device import WORD_BYTES, Device, Registers
from tvm_cgra.fabric.grid import Side
from tvm_cgra.fabric.native import Expr, all_of, any_of, as_expr, cast, choose, negation
from tvm_cgra.fabric.simulator import extrapolation
from tvm_cgra.fabric.simulator.machine import Machine, wrapping_sum
from tvm_cgra.fabric.simulator.pes import clock_pes
from tvm_cgra.fabric.simulator.state import (
    FIFO_WORDS,
    MARGIN,
    NO_REQUEST,
    PE_REGISTERS,
    PORT_REGISTERS,
    STREAM_REGISTERS,
    Counter,
    Phase,
    PortPhase,
    Problem,
)

HOST_MASTER = 1
LIVELOCK_CYCLES = 1 << 20
"""A launch hangs if the PEs keep busy for this long while no word passes a port."""

_FIRST_PORT_MASTER = 6
_MASTERS = 64
_READ_AHEAD_WORDS = 4


def emit_cycle(machine: Machine) -> None:
    _Cycle(machine).emit()


class _Cycle:
    """Each part reads the registers of the later ones before those are clocked."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.kernel, self.state = machine, machine.kernel, machine.state
        self.device, self.columns = machine.device, machine.device.columns
        self.column_bytes = self.device.rows * bits.WORDS_PER_PE * WORD_BYTES
        kernel, state = self.kernel, self.state
        self.phase, self.control = kernel.let(state.phase), kernel.let(state.control)
        self.executing = kernel.let(self.phase == Phase.EXECUTING)
        self.unconfigured = kernel.let(state.configured == 0)
        self.progress = kernel.variable(self.control)
        self.stalled, self.shifting = kernel.variable(0), kernel.variable(0)
        self.ports_done, self.columns_loaded = kernel.variable(0), kernel.variable(0)

    def emit(self) -> None:
        kernel, state = self.kernel, self.state
        with kernel.loop(self.machine.ports) as port:
            self.request(port)
        host = self.machine.ports
        with kernel.when(state.bank[host] >= 0):
            self.bid(state.bank[host], HOST_MASTER)
            with kernel.when(self.wins(state.bank[host], HOST_MASTER)):
                state.bank[host] = -1
        with kernel.loop(self.columns) as column:
            self.clock_input(column)
            output = self.columns + column
            has_room = all_of(state.held[output] < FIFO_WORDS, column < self.device.output_ports)
            state.ready[Side.NORTH, MARGIN + self.device.pes + column] = has_room
        changed = clock_pes(kernel, state, self.device)
        with kernel.loop(self.columns) as column:
            self.clock_output(column)
        with kernel.when(self.shifting.value != 0), kernel.loop(self.columns) as column:
            self.shift_configuration(column)
        self.account()
        self.watch(changed)
        self.clock_control()

    def commanded(self, bit: int) -> Expr:
        return (self.control & bit) != 0

    def request(self, port: Expr) -> None:
        """Let a port bid for its bank, and count the ports that have finished."""
        kernel, state, machine = self.kernel, self.state, self.machine
        phase, held = kernel.let(state.port_phase[port]), kernel.let(state.held[port])
        self.ports_done.value += cast("int32", phase == PortPhase.DONE)
        self.columns_loaded.value += cast("int32", all_of(phase == PortPhase.LOADED, held == 0))
        state.bank[port] = -1
        is_input = port < self.columns
        active = any_of(phase == PortPhase.LOADING, phase == PortPhase.STREAMING)
        with kernel.when(active, choose(is_input, held < _READ_AHEAD_WORDS, held > 0)):
            own_words = wrapping_sum(state.bitstream, port * self.column_bytes)
            base = choose(all_of(is_input, self.unconfigured), own_words, state.address[port])
            address = kernel.let(wrapping_sum(base, state.offset[port]))
            with kernel.when(machine.outside_memory(address)):
                machine.report(Problem.PORT_OUT_OF_BOUNDS, port, address)
            with kernel.otherwise():
                # The RAM ignores the two lowest bits of an address.
                state.word_index[port] = address >> 2
                state.bank[port] = machine.bank_of(address)
                self.bid(state.bank[port], _FIRST_PORT_MASTER + port)

    def bid(self, bank: Expr, master: Expr) -> None:
        state, master = self.state, as_expr(master)
        bank = self.kernel.let(bank)
        pointer = self.kernel.let(state.pointer[bank])
        priority = (master ^ pointer) * _MASTERS + master
        state.best_request[bank] = tirx.min(state.best_request[bank], priority)
        turn = choose(master > pointer, master, master + _MASTERS)
        state.next_pointer[bank] = tirx.min(state.next_pointer[bank], turn)

    def wins(self, bank: Expr, master: Expr) -> Expr:
        """Whether a master that bid is granted. The winner leaves the arbiter clean."""
        kernel, state = self.kernel, self.state
        bank = kernel.let(bank)
        won = kernel.let((state.best_request[bank] & _MASTERS - 1) == master)
        with kernel.when(won):
            state.pointer[bank] = state.next_pointer[bank] & _MASTERS - 1
            state.best_request[bank] = state.next_pointer[bank] = NO_REQUEST
        return any_of(won, state.ideal_memory != 0)

    def granted(self, port: Expr) -> Expr:
        granted = self.kernel.variable(0)
        with self.kernel.when(self.state.bank[port] >= 0):
            granted.value = self.wins(self.state.bank[port], _FIRST_PORT_MASTER + port)
            self.stalled.value |= granted.value ^ 1
            self.progress.value = 1
        return granted.value != 0

    def push(self, port: Expr, word: Expr) -> None:
        state = self.state
        state.fifo[port, state.head[port] + state.held[port] & FIFO_WORDS - 1] = word
        state.held[port] += 1
        self.progress.value = 1

    def pop(self, port: Expr) -> None:
        state = self.state
        state.head[port] = state.head[port] + 1 & FIFO_WORDS - 1
        state.held[port] -= 1
        self.progress.value = 1

    def begin_stream(self, port: Expr) -> None:
        state = self.state
        state.port_phase[port] = choose(state.size[port] != 0, PortPhase.STREAMING, PortPhase.DONE)
        self.progress.value = 1

    def advance_stream(self, port: Expr, stride: Expr) -> None:
        kernel, state = self.kernel, self.state
        state.offset[port] = state.offset[port] + stride & Device.max_stream_bytes
        with kernel.when(state.port_phase[port] == PortPhase.STREAMING):
            state.moved[port] += 1
            with kernel.when(state.offset[port] >= state.size[port]):
                state.port_phase[port] = PortPhase.DONE
            with kernel.when(state.moved[port] > Device.max_stream_bytes):
                self.machine.report(Problem.ENDLESS, port)

    def clock_input(self, port: Expr) -> None:
        kernel, state = self.kernel, self.state
        phase = kernel.let(state.port_phase[port])
        word, holding = kernel.let(state.fifo[port, state.head[port]]), state.held[port] > 0
        offers = kernel.let(all_of(holding, self.executing))
        state.out_data[Side.SOUTH, MARGIN - self.columns + port] = word
        state.out_valid[Side.SOUTH, MARGIN - self.columns + port] = offers
        loads = kernel.let(
            all_of(holding, any_of(phase == PortPhase.LOADING, phase == PortPhase.LOADED))
        )
        with kernel.when(loads):
            self.pass_down(port, word)
        with kernel.when(
            any_of(loads, all_of(offers, state.ready[Side.NORTH, MARGIN + port] != 0))
        ):
            self.pop(port)
        with kernel.when(state.arriving[port] != 0):
            self.push(port, state.arriving_word[port])
            state.arriving[port] = 0
        with kernel.when(self.granted(port)):
            state.arriving[port] = 1
            state.arriving_word[port] = self.machine.memory_words[state.word_index[port]]
            state.launch_streaming = state.launch_cycles
            self.advance_stream(port, choose(self.unconfigured, WORD_BYTES, state.stride[port]))
            with kernel.when(phase == PortPhase.LOADING, state.offset[port] >= self.column_bytes):
                state.port_phase[port] = PortPhase.LOADED
                state.offset[port] = 0
        idle = phase == PortPhase.IDLE
        with kernel.when(self.executing, any_of(idle, phase == PortPhase.LOADED)):
            self.begin_stream(port)
        with kernel.when(idle, self.commanded(Registers.START), self.unconfigured):
            state.port_phase[port] = PortPhase.LOADING

    def clock_output(self, column: Expr) -> None:
        kernel, state = self.kernel, self.state
        port, below = self.columns + column, MARGIN + self.device.pes + column
        above = below - self.columns
        with kernel.when(self.granted(port)):
            self.machine.memory_words[state.word_index[port]] = state.fifo[port, state.head[port]]
            self.pop(port)
            self.advance_stream(port, WORD_BYTES)
        with kernel.when(
            (state.out_valid[Side.SOUTH, above] & state.ready[Side.NORTH, below]) != 0
        ):
            self.push(port, state.out_data[Side.SOUTH, above])
        with kernel.when(self.executing, state.port_phase[port] == PortPhase.IDLE):
            self.begin_stream(port)

    def pass_down(self, column: Expr, word: Expr) -> None:
        """Show a word of the bitstream to the PEs that have theirs, and to the one that loads."""
        state = self.state
        self.shifting.value = 1
        with self.kernel.loop(self.device.rows) as row:
            pe = MARGIN + row * self.columns + column
            state.loading[pe] = row * bits.WORDS_PER_PE <= state.loaded_words[column]
            state.loading_word[pe] = word

    def shift_configuration(self, column: Expr) -> None:
        kernel, state, last = self.kernel, self.state, bits.WORDS_PER_PE - 1
        count = kernel.let(state.loaded_words[column])
        row = kernel.let(tirx.truncdiv(count, bits.WORDS_PER_PE))
        with kernel.when(state.loading[MARGIN + column] != 0, row < self.device.rows):
            pe = kernel.let(MARGIN + row * self.columns + column)
            with kernel.loop(last) as word:
                state.configuration[word, pe] = state.configuration[word + 1, pe]
            state.configuration[last, pe] = state.loading_word[pe]
            state.loaded_words[column] = count + 1
        with kernel.loop(self.device.rows) as each:
            state.loading[MARGIN + each * self.columns + column] = 0

    def account(self) -> None:
        machine, state = self.machine, self.state
        machine.count(Counter.TOTAL)
        machine.count(Counter.EXECUTING, self.executing)
        machine.count(Counter.CONFIGURING, self.phase == Phase.CONFIGURING)
        machine.count(Counter.STALLED, self.stalled.value)
        state.launch_cycles = wrapping_sum(state.launch_cycles, self.executing)
        state.launch_stalled = wrapping_sum(state.launch_stalled, self.stalled.value)

    def watch(self, changed: Expr) -> None:
        """Notice when nothing can happen any more: rest if idle, a hang if executing."""
        kernel, state = self.kernel, self.state
        moving = self.progress.value != 0
        frozen = kernel.let(negation(any_of(moving, changed)))
        state.settled = all_of(frozen, self.phase == Phase.IDLE)
        state.quiet_cycles = choose(
            all_of(self.executing, negation(moving)), state.quiet_cycles + 1, 0
        )
        with kernel.when(
            self.executing,
            self.ports_done.value < self.machine.ports,
            any_of(frozen, state.quiet_cycles >= LIVELOCK_CYCLES),
        ):
            self.machine.report(Problem.HANG, detail=changed)

    def clock_control(self) -> None:
        kernel, state, machine = self.kernel, self.state, self.machine
        loaded = kernel.let(self.columns_loaded.value == self.columns)
        finished = kernel.let(self.ports_done.value == machine.ports)
        finishing = self.phase == Phase.FINISHING
        with kernel.when(any_of(loaded, finished, self.control != 0)):
            with kernel.when(loaded, self.unconfigured):
                self.check_configuration()
                state.configured = 1
                state.status |= Registers.CONFIGURED
            with kernel.when(loaded, self.phase == Phase.CONFIGURING):
                state.phase = Phase.EXECUTING
            with kernel.when(finished):
                state.status |= Registers.DONE
                state.phase = choose(finishing, Phase.IDLE, Phase.FINISHING)
                with kernel.when(finishing):
                    extrapolation.record_launch(machine)
            self.obey_commands()
            ports_clear = kernel.let(any_of(finishing, self.commanded(Registers.CLEAR_ALL)))
            with kernel.when(ports_clear):
                state.zero(*PORT_REGISTERS)
            with kernel.when(any_of(ports_clear, all_of(loaded, self.unconfigured))):
                state.zero(*PE_REGISTERS)

    def obey_commands(self) -> None:
        kernel, state, clear_all = self.kernel, self.state, Registers.CLEAR_ALL
        state.control = 0
        with kernel.when(self.commanded(Registers.START)):
            state.status &= ~Registers.DONE
            with kernel.when(self.phase == Phase.IDLE):
                state.phase = choose(self.unconfigured, Phase.CONFIGURING, Phase.EXECUTING)
        with kernel.when(self.commanded(clear_all | Registers.CLEAR_STREAMS)):
            state.status &= ~Registers.DONE
            state.bitstream = 0
            state.zero(*STREAM_REGISTERS)
        with kernel.when(self.commanded(clear_all | Registers.RECONFIGURE)):
            state.status &= ~Registers.CONFIGURED
            state.configured = 0
        with kernel.when(self.commanded(clear_all | Registers.CLEAR_COUNTERS)):
            state.zero("device_counters", "device_counters")
        with kernel.when(self.commanded(clear_all)):
            state.phase = state.mode = state.launch_words = 0

    def check_configuration(self) -> None:
        kernel, state, machine = self.kernel, self.state, self.machine
        machine.count(Counter.LOADS)
        with kernel.loop(self.columns) as column, kernel.when(state.held[column] != 0):
            machine.report(Problem.LOAD_CUT_SHORT, column)
        state.digest = 0
        with kernel.loop(self.device.pes) as pe:
            alu = self.field(pe, bits.ALU)
            computes = self.field(pe, bits.OPERAND_ENABLED[0]) != 0
            with kernel.when(computes, alu == bits.ALU_OPERATIONS.index("sra")):
                machine.report(Problem.ARITHMETIC_SHIFT, pe)
            with kernel.loop(bits.WORDS_PER_PE) as word:
                state.digest = extrapolation.mix(
                    state.digest, state.configuration[word, MARGIN + pe]
                )

    def field(self, pe: Expr, field: bits.Field) -> Expr:
        word, shift = divmod(field.start, 32)
        return self.state.configuration[word, MARGIN + pe] >> shift & (1 << field.width) - 1
