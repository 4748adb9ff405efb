"""What the parts of the simulator's code generator share."""

from __future__ import annotations

from tvm import tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.native import Array, Expr, Kernel, Record, cast, choose
from tvm_cgra.fabric.simulator.state import Counter, Problem, state_layout


class Machine:
    """The function being built, with its state and memory parameters."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.ports = 2 * device.columns
        self.kernel = Kernel("step")
        self.state = Record(self.kernel, "state", state_layout(device))
        self.memory_bytes = tirx.Var("memory_bytes", "int32")
        memory = self.kernel.buffer_parameter("memory", "uint8", self.memory_bytes)
        self.memory_words = Array(self.kernel, self.kernel.view(memory, "int32"))

    def report(self, problem: Problem, subject: Expr = 0, detail: Expr = 0) -> None:
        """Record the first occurrence of a problem, and stop the simulation if it is a fault."""
        state = self.state
        with self.kernel.when((state.seen[problem] | state.fault) == 0):
            state.seen[problem] = 1
            state.subject[problem] = subject
            state.detail[problem] = detail
            state.fault = state.strict * int(problem) if problem.is_hazard else problem

    def count(self, counter: Counter, amount: Expr = 1) -> None:
        state, amount = self.state, cast("int64", amount)
        state.counters[counter] += amount
        if counter < Counter.LAUNCHES:
            counting = (state.mode & self.device.registers.ENABLE_COUNTERS) != 0
            state.device_counters[counter] += choose(counting, amount, cast("int64", 0))

    def outside_memory(self, address: Expr) -> Expr:
        return cast("uint32", address) >= cast("uint32", self.memory_bytes)

    def bank_of(self, address: Expr) -> Expr:
        memory = self.device.memory
        return choose(
            address < memory.interleaved_base,
            address >> memory.contiguous_bank_bytes.bit_length() - 1,
            memory.contiguous_banks + (address >> 2 & memory.interleaved_banks - 1),
        )


def wrapping_sum(left: Expr, right: Expr) -> Expr:
    return cast("int32", cast("int64", left) + cast("int64", right))
