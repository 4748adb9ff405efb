"""Where the compiler computes each value: outside the loops that allow it, or by a running sum."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from tvm_cgra.target.cosim import costs
from tvm_cgra.target.cosim.values import Terms, Value, Values, is_immediate

_WORKING_REGISTERS = 3


@dataclass
class Region:
    """The function's body, a loop's body or an arm of a branch."""

    counter: Value | None = None
    """The turns made so far, if this is a loop's body."""
    cycles: float = 0
    """Spent since they were last taken."""
    ready: set[Value] = field(default_factory=set)
    outside: set[Value] = field(default_factory=set)
    """The values that a loop uses and that were computed before it."""
    steps: list[Value] = field(default_factory=list)
    """One for each register that a loop advances at every turn."""
    advanced: set[Terms] = field(default_factory=set)
    """What those registers hold, but for a constant."""
    variables: int = 0
    """The local variables that a loop carries from turn to turn."""
    inner_registers: int = _WORKING_REGISTERS
    stalls: int = 0

    @property
    def registers(self) -> int:
        return len(self.outside) + len(self.steps) + self.variables + self.inner_registers

    @property
    def upkeep(self) -> float:
        """The cycles of each turn that belong to no statement."""
        excess = max(0, self.registers - max(costs.USABLE_REGISTERS, self.inner_registers))
        reloads = min(excess, len(self.outside))
        spills = reloads + 2 * (excess - reloads)
        # The scheduler expects a load to take three cycles, and moves two increments behind it.
        filled = min(self.stalls, math.ceil(len(self.steps) / 2))
        return len(self.steps) + spills - filled * costs.LOAD_USE_STALL + costs.TAKEN_BRANCH


class Regions:
    """The regions around the statement in hand, outermost first."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._stack = [Region()]
        self._anchors: dict[Terms, list[int]] = {}
        self._oldest_input = math.inf
        """The least `last_load` of the operations since the last store."""

    @property
    def current(self) -> Region:
        return self._stack[-1]

    @property
    def depth(self) -> int:
        return sum(region.counter is not None for region in self._stack)

    @contextlib.contextmanager
    def enter(self, counter: Value | None = None) -> Iterator[Region]:
        region = Region(counter)
        self._stack.append(region)
        yield region
        self._stack.pop()
        holder = self._stack[self._innermost_loop(len(self._stack) - 1) or 0]
        holder.inner_registers = max(holder.inner_registers, region.registers)

    def spend(self, cycles: float) -> None:
        self.current.cycles += cycles

    def spend_before_loop(self, cycles: float) -> None:
        self._stack[(self._innermost_loop(len(self._stack) - 1) or 1) - 1].cycles += cycles

    def take_cycles(self) -> float:
        cycles, self.current.cycles = self.current.cycles, 0
        return cycles

    def need(self, value: Value) -> None:
        """Pay for having `value` in a register here."""
        self._need(value, len(self._stack) - 1)

    def need_address(self, address: Value) -> None:
        """Addresses that differ by a constant which fits the instruction share a register."""
        anchors = self._anchors.setdefault(address.terms, [])
        near = [anchor for anchor in anchors if address.offset - anchor in costs.IMMEDIATES]
        if not near:
            near.append(0 if address.offset in costs.IMMEDIATES else address.offset)
            anchors += near
        self.need(self._values.total(address.terms, near[0]))

    def store(self, value: Value) -> None:
        """Storing an older value is something to do while a load completes."""
        self.need(value)
        self._oldest_input = min(self._oldest_input, value.last_load)

    def use_load(self, load: Value | None) -> None:
        """Close a run of instructions that the compiler may reorder, given its last load."""
        if load is not None and self._oldest_input >= load.number:
            self.spend(costs.LOAD_USE_STALL)
            self.current.stalls += 1
        self._oldest_input = math.inf

    def _innermost_loop(self, at: int) -> int | None:
        return next((n for n in range(at, 0, -1) if self._stack[n].counter is not None), None)

    def _need(self, value: Value, at: int) -> None:
        if value.constant == 0:
            return
        loop = self._innermost_loop(at)
        counter = None if loop is None else self._stack[loop].counter
        if loop is not None and counter is not None and value.depth < counter.depth:
            self._stack[loop].outside.add(value)
            self._need(value, loop - 1)
            return
        if any(value in region.ready for region in self._stack[: at + 1]):
            return
        if loop is not None and counter is not None:
            progression = self._values.progression(value, counter)
            if progression is not None:
                self._advance(value, *progression, loop)
                return
        for operand in value.operands:
            self._need(operand, at)
        self._stack[at].cycles += value.cycles
        self._stack[at].ready.add(value)
        if value.cycles and at == len(self._stack) - 1:
            self._oldest_input = min(self._oldest_input, value.last_load)

    def _advance(self, value: Value, start: Value, step: Value, loop: int) -> None:
        """Keep `value` in a register that the loop adds `step` to, or near one that is kept."""
        region = self._stack[loop]
        region.ready.add(value)
        if value.terms in region.advanced:
            self.current.cycles += 1
            return
        region.advanced.add(value.terms)
        before = self._stack[loop - 1]
        spent = before.cycles
        self._need(start, loop - 1)
        before.cycles = max(before.cycles, spent + 1)  # A value that lives on must be copied.
        if not is_immediate(step):
            self._need(step, loop)
        region.steps.append(step)
