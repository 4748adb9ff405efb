"""One clock cycle of the PE array, as vector code with a lane for each PE."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from tvm import tirx

from tvm_cgra.fabric import bitstream as bits
from tvm_cgra.fabric.bitstream import Field, Firing, OperandSource, OutputSource, PeBits, Result
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.grid import Side
from tvm_cgra.fabric.native import (
    Array,
    Expr,
    Kernel,
    Record,
    all_of,
    any_of,
    as_expr,
    cast,
    choose,
    negation,
)
from tvm_cgra.fabric.simulator.state import FIRST_OPERAND, LANES, MARGIN, vector_count

_SIGNED, _UNSIGNED, _WIDE = (f"{dtype}x{LANES}" for dtype in ("int32", "uint32", "int64"))
_OPERANDS = (0, 1)


def clock_pes(kernel: Kernel, state: Record, device: Device) -> Expr:
    """Emit one cycle. The value tells whether any register of any PE changed."""
    changes = kernel.variable(_splat(0))
    # Every output is driven from the old state before any input buffer takes its neighbour's.
    for half in (_Lanes.drive_outputs, _Lanes.clock_inputs):
        with kernel.loop(vector_count(device)) as vector:
            half(_Lanes(kernel, state, device, MARGIN + vector * LANES, changes))
    changed = kernel.let(changes.value)
    lanes = [tirx.Shuffle([changed], [as_expr(lane)]) for lane in range(LANES)]
    return kernel.let(reduce(lambda left, right: left | right, lanes) != 0)


def _splat(value: int) -> Expr:
    return tirx.Broadcast(as_expr(bits.signed(value)), as_expr(LANES))


def _pick(cases: Iterable[tuple[Expr, Expr]], default: Expr) -> Expr:
    """The value whose condition holds; at most one does."""
    return reduce(lambda rest, case: choose(case[0], case[1], rest), cases, default)


def _either(cases: Iterable[tuple[Expr, Expr]]) -> Expr:
    """`_pick` for truth values, false by default."""
    return any_of(*(all_of(*case) for case in cases))


class _Lanes:
    """LANES consecutive PEs."""

    def __init__(
        self, kernel: Kernel, state: Record, device: Device, first: Expr, changes: Array
    ) -> None:
        self.let, self.state, self.first, self.changes = kernel.let, state, first, changes
        self.columns, self.zero = device.columns, _splat(0)
        self.words = [self.read(state.configuration, n) for n in range(bits.WORDS_PER_PE)]
        column = self.read(state.column)
        self.on_border = {
            Side.WEST: self.let(column == self.zero),
            Side.EAST: self.let(column == _splat(device.columns - 1)),
        }

    def read(self, array: Array, *row: int, shift: int = 0) -> Expr:
        return self.let(array.load_lanes((*row, self.first + shift), LANES))

    def flag(self, array: Array, *row: int) -> Expr:
        return self.let(self.read(array, *row) != self.zero)

    def write(self, array: Array, *row: int, value: Expr) -> None:
        array.store_lanes((*row, self.first), LANES, value)

    def clock(self, array: Array, *row: int, value: Expr, enable: Expr) -> None:
        """Write a register where `enable` holds, and note whether that changes it."""
        old = self.read(array, *row)
        new = self.let(choose(enable, cast(_SIGNED, value), old))
        self.changes.value |= new ^ old
        self.write(array, *row, value=new)

    def holds(self, field: Field, value: int = 1) -> Expr:
        """Where a field of the configuration has `value`."""
        parts = zip(PeBits(field.mask).words, PeBits(value << field.start).words, strict=True)
        tests = [
            (word & _splat(mask)) == _splat(expected)
            for word, (mask, expected) in zip(self.words, parts, strict=True)
            if mask
        ]
        return self.let(all_of(*tests))

    def number(self, field: Field) -> Expr:
        """A field that starts a word."""
        return self.words[field.start // 32] & _splat((1 << field.width) - 1)

    def across(self, array: Array, side: Side, upstream: bool) -> Expr:
        """What the neighbour on `side` has in `array` for the link from it, or to it."""
        step = [-self.columns, 1, self.columns, -1][side]
        facing = self.read(array, side.opposite, shift=step)
        if side not in self.on_border:
            return facing
        along_border = self.read(array, side, shift=-self.columns if upstream else self.columns)
        return self.let(choose(self.on_border[side], along_border, facing))

    def shown(self, buffer: int) -> tuple[Expr, Expr, Expr]:
        """A buffer's ready, and the validity and value of the token that it offers."""
        state = self.state
        ready = self.flag(state.ready, buffer)
        valid, data = (
            self.let(choose(ready, self.read(newer, buffer), self.read(older, buffer)))
            for newer, older in [(state.newer_valid, state.older_valid), (state.newer, state.older)]
        )
        return ready, self.let(valid != self.zero), data

    def clock_buffer(
        self, buffer: int, enabled: Expr, valid: Expr, data: Expr, taken: Expr
    ) -> None:
        state = self.state
        ready, showing, _ = self.shown(buffer)
        shifts = self.let(all_of(enabled, ready))
        for newer, older, value in [
            (state.newer, state.older, data),
            (state.newer_valid, state.older_valid, valid),
        ]:
            self.clock(older, buffer, value=self.read(newer, buffer), enable=shifts)
            self.clock(newer, buffer, value=value, enable=shifts)
        self.clock(state.ready, buffer, value=any_of(taken, negation(showing)), enable=enabled)

    def fork(self, receivers: Iterable[tuple[Field, Expr]]) -> Expr:
        """Where every receiver in the mask is ready."""
        return self.let(all_of(*(any_of(self.holds(bit, 0), ready) for bit, ready in receivers)))

    def drive_outputs(self) -> None:
        """Everything inside a PE: its forks, its outputs, and the next state of its ALU."""
        state, let, holds = self.state, self.let, self.holds
        outlet_ready = [let(self.across(state.ready, side, False) != self.zero) for side in Side]
        _, showing, data = zip(*(self.shown(side) for side in Side), strict=True)
        operand_ready, present, operands = zip(
            *(self.shown(FIRST_OPERAND + n) for n in _OPERANDS), strict=True
        )
        result_taken = self.fork(
            [(bits.result_feeds_output(side), outlet_ready[side]) for side in Side]
            + [(bits.result_feeds_operand(n), operand_ready[n]) for n in _OPERANDS]
        )
        controlled = holds(bits.FIRING, Firing.JOIN_WITH_CONTROL)
        merges = holds(bits.FIRING, Firing.MERGE)
        control_ready = let(all_of(controlled, result_taken, *present))

        valid = []
        for side in Side:
            taken = self.fork(
                [(bits.input_feeds_output(side, to), outlet_ready[to]) for to in side.others]
                + [(bits.input_feeds_operand(side, n), operand_ready[n]) for n in _OPERANDS]
                + [(bits.input_feeds_control(side), control_ready)]
            )
            self.write(state.taken, side, value=taken)
            valid.append(let(all_of(showing[side], taken)))

        result, emitted = self.read(state.result), self.read(state.emitted)
        emits = let(all_of(self.flag(state.result_valid), result_taken))
        period_ends = let(emitted + _splat(1) == self.number(bits.DELAY))
        offers = {
            OutputSource.RESULT: emits,
            OutputSource.DELAYED: all_of(emits, period_ends),
            OutputSource.CONTROL_CLEAR: all_of(self.flag(state.branch_valid, 0), result_taken),
            OutputSource.CONTROL_SET: all_of(self.flag(state.branch_valid, 1), result_taken),
        }
        self.route(valid, data, result, offers)
        count = choose(period_ends, self.zero, emitted + _splat(1) & _splat(Device.max_delay))
        self.clock(state.emitted, value=count, enable=emits)

        from_side = [holds(bits.CONTROL_SOURCE, side) for side in Side]
        uncontrolled_or_valid = let(
            any_of(negation(controlled), _either(zip(from_side, valid, strict=True)))
        )
        control = (_pick(zip(from_side, data, strict=True), self.zero) & _splat(1)) != self.zero
        control = let(choose(merges, negation(present[0]), control))
        complete = choose(merges, any_of(*present), all_of(*present, uncontrolled_or_valid))
        outcome = self.compute(operands[0], operands[1], result, control)
        self.clock_result(outcome, let(complete), control, result_taken)

        for n in _OPERANDS:
            sources = [
                holds(bits.OPERAND_SOURCE[n], code) for code in range(max(OperandSource) + 1)
            ]
            offered = [*valid, sources[OperandSource.CONSTANT], emits]
            values = [*data, self.number(bits.CONSTANT), result]
            joined = all_of(present[1 - n], uncontrolled_or_valid)
            self.clock_buffer(
                FIRST_OPERAND + n,
                holds(bits.OPERAND_ENABLED[n]),
                _either(zip(sources, offered, strict=True)),
                _pick(zip(sources, values, strict=True), self.zero),
                all_of(result_taken, any_of(merges, joined)),
            )

    def route(
        self,
        valid: list[Expr],
        data: tuple[Expr, ...],
        result: Expr,
        offers: dict[OutputSource, Expr],
    ) -> None:
        state = self.state
        for side in Side:
            source = bits.OUTPUT_SOURCE[side]
            passes = [(self.holds(source, code), other) for code, other in enumerate(side.others)]
            out_valid = _either(
                [(chosen, valid[other]) for chosen, other in passes]
                + [(self.holds(source, code), offer) for code, offer in offers.items()]
            )
            out_data = _pick([(chosen, data[other]) for chosen, other in passes], result)
            if side == Side.SOUTH:
                # A bitstream travels down its column on the data wires.
                out_data = choose(self.flag(state.loading), self.read(state.loading_word), out_data)
            self.write(state.out_valid, side, value=out_valid)
            self.write(state.out_data, side, value=out_data)

    def compute(self, left: Expr, second: Expr, result: Expr, control: Expr) -> Expr:
        right = self.let(choose(self.holds(bits.FEEDBACK), result, second))
        # LLVM may assume that TIR's 32-bit arithmetic does not overflow, so it is done in 64 bits.
        wide_left, wide_right = self.let(cast(_WIDE, left)), self.let(cast(_WIDE, right))
        pattern, distance = cast(_UNSIGNED, left), cast(_UNSIGNED, right & _splat(31))
        in_range = self.let((right & _splat(~31)) == self.zero)
        shifted_right = self.let(choose(in_range, cast(_SIGNED, pattern >> distance), self.zero))
        values = {
            "mul": cast(_SIGNED, wide_left * wide_right),
            "sub": cast(_SIGNED, wide_left - wide_right),
            "shl": choose(in_range, cast(_SIGNED, pattern << distance), self.zero),
            "srl": shifted_right,
            "sra": shifted_right,
            "and": left & right,
            "or": left | right,
            "xor": left ^ right,
        }
        cases = [
            (self.holds(bits.ALU, bits.ALU_OPERATIONS.index(name)), value)
            for name, value in values.items()
        ]
        alu = self.let(_pick(cases, cast(_SIGNED, wide_left + wide_right)))
        test = choose(self.holds(bits.COMPARE_POSITIVE), alu > self.zero, alu == self.zero)
        others = [
            (self.holds(bits.RESULT, Result.COMPARISON), cast(_SIGNED, test)),
            (self.holds(bits.RESULT, Result.SELECT), choose(control, second, left)),
        ]
        return self.let(_pick(others, alu))

    def clock_result(self, outcome: Expr, complete: Expr, control: Expr, taken: Expr) -> None:
        state = self.state
        running = self.flag(state.initialised)
        fresh = negation(running)
        self.clock(
            state.result,
            value=choose(running, outcome, self.number(bits.INITIAL_VALUE)),
            enable=any_of(fresh, all_of(complete, taken)),
        )
        self.clock(
            state.result_valid,
            value=choose(running, complete, self.holds(bits.INITIAL_TOKEN)),
            enable=any_of(fresh, taken),
        )
        for branch, chosen in enumerate([negation(control), control]):
            value = all_of(complete, chosen)
            self.clock(state.branch_valid, branch, value=value, enable=all_of(running, taken))
        self.clock(state.initialised, value=_splat(1), enable=fresh)

    def clock_inputs(self) -> None:
        state = self.state
        for side in Side:
            valid = self.across(state.out_valid, side, True)
            if side == Side.NORTH:
                valid = choose(self.flag(state.loading), self.zero, valid)
            data = self.across(state.out_data, side, True)
            enabled = self.holds(bits.INPUT_ENABLED[side])
            self.clock_buffer(side, enabled, valid, data, self.flag(state.taken, side))
