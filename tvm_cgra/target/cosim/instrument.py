"""From a timeline to statements that count the host's cycles and drive the simulator."""

from __future__ import annotations

from typing import Any

from tvm import ir, tirx

from tvm_cgra.fabric import Access, Device
from tvm_cgra.ir.build import is_nothing, sequence
from tvm_cgra.ir.visit import constant_of, find_all, rewrite
from tvm_cgra.target.cgen.externs import extern_name
from tvm_cgra.target.cosim import bus
from tvm_cgra.target.cosim.timeline import (
    Branch,
    Event,
    Loop,
    Plain,
    Repeat,
    Timeline,
    Touch,
    Work,
    trips_of,
)

_ACCESSES = {"cgra_read": Access.READ, "cgra_write": Access.WRITE}


class Instrumenter:
    """`ram` is the address of the simulated RAM on this machine.

    Stores and bindings to the variables in `skipped` are counted but not made.
    """

    def __init__(
        self, device: Device, link: tirx.Var, ram: tirx.Var, skipped: set[tirx.Var]
    ) -> None:
        self._registers, self._link, self._ram = device.registers, link, ram
        self._skipped = skipped
        self._cycles = 0.0
        """Spent, and in no statement yet."""
        self._counts = 0
        """How many statements so far tell the link of cycles."""
        self._may_be_running = False

    def block(self, timeline: Timeline) -> tirx.Stmt:
        return sequence([*self._events(timeline), *self._settle()])

    def _events(self, timeline: Timeline) -> list[tirx.Stmt]:
        return [stmt for event in timeline for stmt in self._event(event)]

    def _take_cycles(self) -> float:
        cycles, self._cycles = self._cycles, 0.0
        self._counts += 1
        return cycles

    def _settle(self) -> list[tirx.Stmt]:
        cycles = self._take_cycles()
        return [self._count(tirx.FloatImm("float64", cycles))] if cycles else []

    def _count(self, cycles: ir.Expr) -> tirx.Stmt:
        return bus.add(self._link, bus.Field.PENDING, cycles)

    def _event(self, event: Event) -> list[tirx.Stmt]:
        match event:
            case Work(cycles):
                self._cycles += cycles
            case Touch(element) if self._may_be_running:
                address = self._bus_address(tirx.address_of(element))
                return [
                    tirx.Evaluate(bus.call(self._link, self._take_cycles(), Access.RAM, address))
                ]
            case Plain(stmt) if target_of(stmt) not in self._skipped:
                return [self._connected(stmt)]
            case Loop(loop, body):
                return self._loop(loop, body)
            case Repeat(loop, body):
                return self._repeat(loop, body)
            case Branch(condition, then, otherwise):
                return self._branch(condition, then, otherwise)
        return []

    def _loop(self, loop: tirx.For, body: Timeline) -> list[tirx.Stmt]:
        before, self._cycles = self._cycles, 0.0
        was_running = self._may_be_running
        self._may_be_running |= self._starts(loop)
        counts, stmts = self._counts, self._events(body)
        self._may_be_running |= was_running
        if self._counts != counts:
            inner, self._cycles = sequence([*stmts, *self._settle()]), before
            return [*self._settle(), _with_body(loop, inner)]
        # Every turn costs the same, so the loop itself can run undisturbed.
        turn, self._cycles, inner = self._cycles, before, sequence(stmts)
        kept = [] if is_nothing(inner) else [_with_body(loop, inner)]
        if (trips := constant_of(trips_of(loop))) is not None:
            self._cycles += trips * turn
            return kept
        self._counts += 1
        return [self._count(trips_of(loop).astype("float64") * turn), *kept]

    def _repeat(self, loop: tirx.While, body: Timeline) -> list[tirx.Stmt]:
        before = self._settle()
        # A body may start the fabric for the next turn.
        self._may_be_running |= self._starts(loop)
        was_running = self._may_be_running
        repeated = tirx.While(self._connected(loop.condition), self.block(body))
        is_wait = self._has_call(loop.condition, "cgra_read", self._registers.status)
        only_waits = is_wait and all(isinstance(event, Work) for event in body)
        self._may_be_running = was_running and not only_waits
        return [*before, repeated]

    def _branch(self, condition: ir.Expr, then: Timeline, otherwise: Timeline) -> list[tirx.Stmt]:
        condition = self._connected(condition)
        cycles, was_running, arms, ends = self._take_cycles(), self._may_be_running, [], []
        for arm in (then, otherwise):
            self._cycles, self._may_be_running = cycles, was_running
            arms.append(self.block(arm))
            ends.append(self._may_be_running)
        self._may_be_running = any(ends)
        return [tirx.IfThenElse(condition, *arms)]

    def _connected(self, node: Any) -> Any:
        """`node` with the simulator behind its register accesses and bus addresses."""

        def connect(call: ir.Call) -> ir.Expr:
            name, operands = extern_name(call), list(call.args)[1:]
            if name == "cgra_address":
                return self._bus_address(operands[0])
            if name not in _ACCESSES:
                return call
            self._may_be_running |= self._starts(call)
            return bus.call(self._link, self._take_cycles(), _ACCESSES[name], *operands)

        return rewrite(node, ir.Call, connect)

    def _bus_address(self, pointer: ir.Expr) -> ir.Expr:
        # Only the low words matter, and they are cheaper to compile.
        return tirx.Sub(tirx.Cast("int32", tirx.reinterpret("uint64", pointer)), self._ram)

    def _starts(self, node: ir.Node) -> bool:
        return self._has_call(node, "cgra_write", self._registers.control)

    def _has_call(self, node: ir.Node, name: str, register: int) -> bool:
        return any(
            extern_name(call) == name and constant_of(call.args[1]) in (register, None)
            for call in find_all(node, ir.Call)
        )


def target_of(stmt: tirx.Stmt) -> tirx.Var | None:
    """The buffer or variable that a statement sets."""
    if isinstance(stmt, tirx.BufferStore):
        return stmt.buffer
    return stmt.var if isinstance(stmt, tirx.Bind) else None


def irrelevant_to_timing(body: tirx.Stmt) -> set[tirx.Var]:
    """The buffers and variables that reach no condition, bound, subscript or register."""
    sources: dict[tirx.Var, set[tirx.Var]] = {}
    steering: list[Any] = [stmt.value for stmt in find_all(body, tirx.Evaluate)]
    steering += [stmt.condition for stmt in find_all(body, (tirx.IfThenElse, tirx.While))]
    steering += [[loop.min, loop.extent, loop.step] for loop in find_all(body, tirx.For)]
    steering += [access.indices for access in find_all(body, (ir.TensorLoad, tirx.BufferStore))]
    pending = find_all(steering, tirx.Var)
    for stmt in find_all(body, (tirx.BufferStore, tirx.Bind)):
        sources.setdefault(target_of(stmt), set()).update(find_all(stmt.value, tirx.Var))
        if any(extern_name(call) in _ACCESSES for call in find_all(stmt, ir.Call)):
            pending.append(target_of(stmt))
    while pending:
        pending += sources.pop(pending.pop(), ())
    return set(sources)


def _with_body(loop: tirx.For, body: tirx.Stmt) -> tirx.For:
    kind = tirx.ForKind.SERIAL
    return tirx.For(loop.loop_var, loop.min, loop.extent, kind, body, None, None, loop.step)
