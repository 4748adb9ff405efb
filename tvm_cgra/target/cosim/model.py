"""Predicts the code that GCC makes of a flat program, far enough to count its cycles."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.host import lower_blocks
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import BINARY, operator_of, type_of
from tvm_cgra.ir.build import statements
from tvm_cgra.ir.visit import constant_of, find_all, is_buffer, same
from tvm_cgra.target.cgen.externs import REGISTER_CALLS, extern_name, register_accesses
from tvm_cgra.target.cgen.flatten import flatten
from tvm_cgra.target.cosim import costs, expressions
from tvm_cgra.target.cosim.regions import Region, Regions
from tvm_cgra.target.cosim.timeline import (
    Branch,
    Event,
    Loop,
    Plain,
    Repeat,
    Timeline,
    Touch,
    Work,
    expected_cycles,
    trips_of,
)
from tvm_cgra.target.cosim.values import Terms, Value, Values, is_immediate

_LONGEST_CHAIN = 24
"""Longer chains of named values are cut, which bounds the recursion over them."""
_REMEMBERED_ELEMENTS = 32


def time_program(body: tirx.Stmt, owned: Iterable[tirx.Var]) -> Timeline:
    """The timeline of one call. `owned` are the buffers in RAM that the caller does not pass."""
    model = _Model(body, {alloc.buffer for alloc in find_all(body, tirx.AllocBuffer)}, set(owned))
    events = model.block(body)
    registers = min(model.regions.current.inner_registers, costs.USABLE_REGISTERS)
    frame = Work(costs.CALL / 2 + max(0, registers - costs.SCRATCH_REGISTERS))
    return [frame, *events, frame]


@room_for_nesting()
def host_cycles(stmt: tirx.Stmt) -> float:
    """An estimate of the cycles that the host takes for a nest with constant extents."""
    body = flatten(lower_blocks(tirx.PrimFunc([], stmt))).body
    buffers = filter(is_buffer, find_all(body, tirx.Var))
    local = {buffer for buffer in buffers if buffer.ty.storage_scope == "local"}
    return expected_cycles(_Model(body, local, set()).block(body))


@dataclass(frozen=True)
class _Writes:
    """What a loop's body does to RAM."""

    stores: list[tirx.BufferStore]
    has_barrier: bool

    def keeps(self, load: ir.TensorLoad) -> bool:
        """Whether the element can stay in a register: any other pointer may point at it."""
        return not self.has_barrier and all(
            store.buffer.same_as(load.source) and same(store.indices, load.indices)
            for store in self.stores
        )


class _Model:
    def __init__(self, body: tirx.Stmt, local: set[tirx.Var], owned: set[tirx.Var]) -> None:
        self._on_stack = local & _variably_subscripted(body)
        self._local, self._owned = local - self._on_stack, owned
        self._written = set(find_all(find_all(body, tirx.Evaluate), tirx.Var))
        """Values for the device's registers are computed where they are named: before a wait."""
        self._values = Values()
        self.regions = Regions(self._values)
        self._ranges = Ranges()
        self._names: dict[tirx.Var, Value] = {}
        self._cells: dict[tirx.Var, dict[Value, Value]] = {}
        """The known elements of local variables, by subscript."""
        self._memory: dict[tuple[Terms, int], Value] = {}
        """The elements of RAM that are in registers, by address."""
        self._writes: list[_Writes] = []
        self._last_load: Value | None = None
        self._stored: list[tuple[Terms, bool]] = []
        """Where the stores that a load may still move above went, and whether to the stack."""
        self._events: list[Event] = []
        self._is_guarded = False
        """Inside an expression whose subscripts cannot be evaluated ahead of their statement."""

    def block(self, body: tirx.Stmt | None) -> list[Event]:
        outer, self._events = self._events, []
        for stmt in [] if body is None else statements(body):
            self._statement(stmt)
        self._use_load()
        events, self._events = [*self._events, Work(self.regions.take_cycles())], outer
        return events

    def _emit(self, event: Event) -> None:
        self._events += [Work(self.regions.take_cycles()), event]

    def _statement(self, stmt: tirx.Stmt) -> None:
        match stmt:
            case tirx.For():
                self._loop(stmt)
            case tirx.While():
                self._repeat(stmt)
            case tirx.IfThenElse():
                self._branch(stmt)
            case tirx.AttrStmt():
                for inner in statements(stmt.body):
                    self._statement(inner)
            case _:
                self._plain(stmt)

    def _plain(self, stmt: tirx.Stmt) -> None:
        match stmt:
            case tirx.BufferStore() if stmt.buffer in self._local:
                self._assign(stmt)
            case tirx.BufferStore():
                self._store(stmt)
            case tirx.Bind():
                self._names[stmt.var] = self._shortened(self._value(stmt.value))
                self._ranges.enter(stmt)
                if stmt.var in self._written:
                    self.regions.need(self._names[stmt.var])
            case tirx.Evaluate():
                self._value(stmt.value)
        self._emit(Plain(stmt))
        self.regions.spend(costs.REGISTER_ACCESS * register_accesses(stmt))

    def _shortened(self, value: Value) -> Value:
        if value.height < _LONGEST_CHAIN:
            return value
        self.regions.need(value)
        return self._values.unknown(value.depth)

    def _assign(self, store: tirx.BufferStore) -> None:
        position, value = self._value(store.indices[0]), self._value(store.value)
        if value.constant is None:
            self.regions.need(value)
            self.regions.spend(isinstance(store.value, tirx.Var))
        self._cells.setdefault(store.buffer, {})[position] = self._shortened(value)

    def _store(self, store: tirx.BufferStore) -> None:
        element = tirx.BufferLoad(store.buffer, store.indices)
        value, address = self._value(store.value), self._address(element)
        self.regions.store(value)
        self._access(element, address)
        self._stored.append((address.terms, store.buffer in self._on_stack))
        near = [key for key in self._memory if key[0] == address.terms][-_REMEMBERED_ELEMENTS:]
        self._memory = {key: self._memory[key] for key in near}
        self._memory[address.terms, address.offset] = self._shortened(value)

    def _access(self, element: ir.TensorLoad, address: Value) -> None:
        self.regions.need_address(address)
        if not self._is_guarded and element.source not in self._on_stack:
            self._emit(Touch(element))
        self.regions.spend(costs.words(type_of(element)))

    def _use_load(self) -> None:
        self.regions.use_load(self._last_load)
        self._last_load, self._stored = None, []

    def _forget(self, stmt: tirx.Stmt) -> int:
        """Drop what `stmt` may change. Returns how many local variables that is."""
        self._memory = {}
        changed = {store.buffer for store in find_all(stmt, tirx.BufferStore)} & self._local
        return sum(len(self._cells.pop(buffer, ())) for buffer in changed)

    def _loop(self, loop: tirx.For) -> None:
        values, regions = self._values, self.regions
        first, extent = self._value(loop.min), self._value(loop.extent)
        self._ranges.enter(loop)
        self._use_load()
        step = values.constant(1) if loop.step is None else self._value(loop.step)
        trips = extent.constant if step.constant == 1 else constant_of(trips_of(loop))
        # At -O2 a loop is unrolled only if that makes the code no longer.
        if trips == 1 or (trips == 2 and isinstance(loop.body, tirx.BufferStore)):
            self._unrolled(loop, [first, values.add(first, step)][:trips])
            return
        if self._ranges.of(loop.extent)[0] <= 0:
            regions.need(extent)
            regions.spend(costs.UNTAKEN_BRANCH)
        counter = values.unknown(regions.depth + 1)
        self._names[loop.loop_var] = values.add(first, values.multiply(counter, step))
        with regions.enter(counter) as region:
            body = self._turn(loop, region)
            self._end_test(region, counter, extent)
        regions.spend(costs.UNTAKEN_BRANCH - costs.TAKEN_BRANCH)
        self._emit(Loop(loop, [*body, Work(region.cycles + region.upkeep)]))

    def _unrolled(self, loop: tirx.For, positions: list[Value]) -> None:
        before, turns = self.regions.take_cycles(), []
        for position in positions:
            self._names[loop.loop_var] = position
            turns.append(self.block(loop.body))
        # The timeline keeps the loop, so it repeats the first turn and corrects for the others.
        before += sum(expected_cycles(turn) - expected_cycles(turns[0]) for turn in turns[1:])
        self._events += [Work(before), Loop(loop, turns[0])]

    def _turn(self, loop: tirx.For | tirx.While, region: Region) -> list[Event]:
        stores = [s for s in find_all(loop, tirx.BufferStore) if s.buffer not in self._local]
        self._writes.append(_Writes(stores, register_accesses(loop) > 0))
        region.variables = self._forget(loop)
        self.regions.spend_before_loop(region.variables + costs.LOOP_ALIGNMENT)
        body = self.block(loop.body)
        self._forget(loop)
        self._writes.pop()
        return body

    def _end_test(self, region: Region, counter: Value, extent: Value) -> None:
        """A loop ends on a register that it advances by a constant, or else on a counter."""
        steps = [step for step in region.steps if step.constant is not None]
        if steps and counter not in region.ready:
            self.regions.need(self._values.multiply(extent, steps[0]))
            self.regions.spend_before_loop(1)
            self.regions.spend(costs.KEPT_COUNTER if extent.constant is None else 0)
        else:
            self.regions.need(counter)
            self.regions.need(extent)

    def _repeat(self, loop: tirx.While) -> None:
        self._use_load()
        with self.regions.enter(self._values.unknown(self.regions.depth + 1)) as region:
            body = self._turn(loop, region)
            self._writes.append(_Writes([], has_barrier=True))
            self._is_guarded = True
            tests = self._test(loop.condition)
            self._is_guarded = False
            self._writes.pop()
        test = region.cycles + max(0, tests - 1) * costs.LIKELY_BRANCH
        test += costs.REGISTER_ACCESS * register_accesses(loop.condition)
        self._emit(Repeat(loop, [Work(test), *body, Work(region.upkeep)]))
        self.regions.spend(test + costs.UNTAKEN_BRANCH)

    def _branch(self, branch: tirx.IfThenElse) -> None:
        tests = self._test(branch.condition)
        self._use_load()
        reads = costs.REGISTER_ACCESS * register_accesses(branch.condition)
        entries = (tests * costs.LIKELY_BRANCH, tests + costs.TAKEN_BRANCH - 1 if tests else 0)
        arms = []
        for arm, entry in zip((branch.then_case, branch.else_case), entries, strict=True):
            with self.regions.enter():
                arms.append([Work(reads + entry), *self.block(arm)])
            if arm is not None:
                self._forget(arm)
        self._emit(Branch(branch.condition, *arms))

    def _test(self, condition: ir.Expr) -> int:
        """Pay for the operands of a condition. Returns the number of its branches."""
        match condition:
            case tirx.And() | tirx.Or():
                return self._test(condition.a) + self._test(condition.b)
            case tirx.Not():
                return self._test(condition.a)
        outcome = self._values.apply(type(condition).__name__, 0, *self._tested(condition))
        # The compiler jumps straight to the right place from a test that it has made before.
        is_new = outcome not in self.regions.current.ready
        self.regions.need(outcome)
        return int(is_new)

    def _tested(self, condition: ir.Expr) -> list[Value]:
        """What a branch instruction compares, with any constant first: it has no immediate."""
        is_comparison = expressions.is_integer_comparison(condition)
        operands = map(self._value, (condition.a, condition.b) if is_comparison else (condition,))
        return sorted(operands, key=lambda value: value.constant is None)

    def _value(self, expr: ir.Expr) -> Value:
        values = self._values
        match expr:
            case tirx.IntImm():
                return values.constant((int(expr.value) + 2**31) % 2**32 - 2**31)
            case tirx.Var():
                if expr not in self._names:
                    self._names[expr] = values.unknown(0, cycles=2 * (expr in self._owned))
                return self._names[expr]
            case ir.TensorLoad():
                return self._variable(expr) if expr.source in self._local else self._load(expr)
            case tirx.Cast():
                return expressions.cast(values, expr, self._value(expr.value))
            case tirx.Select():
                return self._select(expr.condition, expr.true_value, expr.false_value)
            case tirx.Let():
                self._names[expr.var] = self._value(expr.value)
                return self._guarded(expr.body)
            case tirx.Not() | tirx.BitwiseNot():
                return values.apply("not", 1, self._value(expr.a))
            case ir.Call():
                return self._call(expr)
        if isinstance(expr, (*BINARY, tirx.And, tirx.Or)):
            left, right = self._value(expr.a), self._value(expr.b)
            return expressions.binary(values, self._ranges, expr, left, right)
        return values.apply(str(expr), 1)

    def _guarded(self, expr: ir.Expr) -> Value:
        outer, self._is_guarded = self._is_guarded, True
        value = self._value(expr)
        self._is_guarded = outer
        return value

    def _select(self, condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> Value:
        tested = self._tested(condition)
        arms = [self._guarded(then), self._guarded(otherwise)]
        operands = [*tested, *(arm for arm in arms if not is_immediate(arm))]
        return self._values.apply(
            f"select {arms[0].number} {arms[1].number}", costs.SELECT, *operands
        )

    def _call(self, call: ir.Call) -> Value:
        match operator_of(call):
            case "address_of":
                address = self._address(call.args[0])
                return self._values.total(address.terms, address.offset)
            case "if_then_else":
                return self._select(*call.args)
        arguments = [self._value(arg) for arg in call.args if not isinstance(arg, ir.StringImm)]
        if extern_name(call) not in REGISTER_CALLS:
            return expressions.function(self._values, call, arguments)
        register, *written = arguments
        self.regions.need_address(self._values.constant(register.offset & ~0xFFF))
        for value in written:
            self.regions.need(value)
        self.regions.spend(0 if written else costs.LOAD_USE_STALL)
        self._use_load()
        self._memory = {}
        return self._values.unknown(self.regions.depth)

    def _address(self, element: ir.TensorLoad) -> Value:
        size = self._values.constant(max(1, type_of(element).bits // 8))
        offset = self._values.multiply(self._value(element.indices[0]), size)
        return self._values.add(self._value(element.source), offset)

    def _variable(self, load: ir.TensorLoad) -> Value:
        position, cells = self._value(load.indices[0]), self._cells.setdefault(load.source, {})
        if position not in cells:
            cells[position] = self._values.unknown(self.regions.depth)
        return cells[position]

    def _load(self, load: ir.TensorLoad) -> Value:
        address, depth = self._address(load), self.regions.depth
        key = (address.terms, address.offset)
        if key in self._memory:
            return self._memory[key]
        if address.depth < depth and self._writes[-1].keeps(load):
            self.regions.need_address(address)
            self.regions.spend_before_loop(costs.words(type_of(load)))
            value = self._values.unknown(depth if self._writes[-1].stores else depth - 1)
        else:
            self._follow_stores(address, load.source in self._on_stack)
            self._access(load, address)
            value = self._last_load = self._values.unknown(depth, is_load=True)
        self._memory[key] = value
        return value

    def _follow_stores(self, address: Value, is_on_stack: bool) -> None:
        """A load stays behind the stores that may alias it, and behind too many others."""
        recent = self._stored[-costs.REORDERED_STORES :]
        if any(terms != address.terms and stacked == is_on_stack for terms, stacked in recent):
            self._use_load()
        elif len(recent) == costs.REORDERED_STORES:
            self.regions.spend(costs.LOAD_USE_STALL)


def _variably_subscripted(body: tirx.Stmt) -> set[tirx.Var]:
    accesses = [(load.source, load) for load in find_all(body, ir.TensorLoad)]
    accesses += [(store.buffer, store) for store in find_all(body, tirx.BufferStore)]
    return {buffer for buffer, access in accesses if constant_of(access.indices[0]) is None}
