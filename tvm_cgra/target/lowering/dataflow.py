"""Read a launch as a dataflow graph and the streams that feed it.

    sum = 0 ...                     sums that run on through the launch
    for t:
        sum = 0 ...                 sums that start afresh
        for k:
            sum += expression ...
        output[t] = expression ...

Every part but the loop over `t` and one output is optional. A stream of narrow elements fetches the
word around each, and the fabric shifts the element down.
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.fabric.graph import Constant, Graph, Value
from tvm_cgra.host.scalars import type_of
from tvm_cgra.ir.build import index, statements
from tvm_cgra.ir.linear import (
    divide,
    divide_up,
    largest,
    provably_equal,
    simplify,
    smallest,
    stride_of,
)
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, same, substitute, uses
from tvm_cgra.target.lowering import lanes
from tvm_cgra.target.lowering.streams import (
    BYTE_BITS,
    NARROW_TYPES,
    WORD_BITS,
    WORD_TYPES,
    reach,
    register_stride,
)

_OPERATIONS = {
    tirx.Add: "add",
    tirx.Sub: "sub",
    tirx.Mul: "mul",
    tirx.BitwiseAnd: "and",
    tirx.BitwiseOr: "or",
    tirx.BitwiseXor: "xor",
}


@dataclass(frozen=True, eq=False)
class Stream:
    first: ir.TensorLoad
    count: ir.Expr
    step: ir.Expr
    """In elements."""

    @property
    def stride(self) -> ir.Expr:
        """In words, rounded up."""
        return divide_up(self.step, WORD_BITS // type_of(self.first).bits)

    def stride_register(self, device: Device) -> ir.Expr:
        """In bytes. One that the register cannot hold belongs to a stream of a single word."""
        bits = type_of(self.first).bits
        if bits == WORD_BITS:
            return register_stride(self.step, device) * WORD_BYTES
        step = self.step * (bits // BYTE_BITS) if bits >= BYTE_BITS else divide(self.step, 2)
        return smallest(largest(step, 1), reach(device) * WORD_BYTES)


@dataclass(frozen=True, eq=False)
class Dataflow:
    graph: Graph
    inputs: list[Stream]
    outputs: list[Stream]
    parameters: dict[str, ir.Expr]
    """The values that the host writes into the bitstream."""


def read_dataflow(launch: tirx.Stmt) -> Dataflow:
    """The dataflow of a launch's body, or a ScheduleError that says what the fabric lacks."""
    return _Reader(statements(launch)[-1]).read()


class _Reader:
    def __init__(self, steps: tirx.For) -> None:
        self._steps = steps
        self._flow = Dataflow(Graph(), [], [], {})
        self._graph = self._flow.graph
        self._known: list[tuple[ir.Expr, Value]] = []
        self._shifts: dict[tuple[Constant, Constant], Value] = {}
        self._moving = [loop.loop_var for loop in find_all(steps, tirx.For)]

    def read(self) -> Dataflow:
        restarted = set()
        for stmt in statements(self._steps.body):
            if isinstance(stmt, tirx.For):
                for step in statements(stmt.body):
                    self._accumulate(step, stmt, step.buffer in restarted)
            elif stmt.buffer.scope() == "local" and not stmt.indices:
                restarted.add(stmt.buffer)
            else:
                self._output(stmt)
        return self._flow

    def _accumulate(self, step: tirx.BufferStore, depth: tirx.For, restarted: bool) -> None:
        graph = self._graph
        total = graph.accumulate(self._value(step.value.b, [depth]), self._constant(depth.extent))
        if restarted and constant_of(self._steps.extent) != 1:
            total = graph.binary("sub", total, graph.previous(total))
        self._known.append((step.value.a, total))
        self._moving.append(step.buffer)

    def _output(self, store: tirx.BufferStore) -> None:
        stream = self._stream(tirx.BufferLoad(store.buffer, store.indices), [])
        if dtype_of(store.buffer) not in WORD_TYPES or constant_of(stream.stride) != 1:
            raise ScheduleError(f"the fabric writes consecutive words; {store.buffer} needs others")
        value = self._value(store.value, [])
        if isinstance(value, Constant):
            raise ScheduleError("the fabric needs a stream to work on, and this is a constant")
        self._graph.output(value)
        self._flow.outputs.append(stream)

    def _value(self, expr: ir.Expr, inner: list[tirx.For]) -> Value:
        if dtype_of(expr) not in WORD_TYPES:
            raise ScheduleError(f"the fabric computes in 32-bit integers, not {dtype_of(expr)}")
        if not uses(expr, self._moving):
            return self._constant(expr)
        for known, value in self._known:
            if same(known, expr):
                return value
        value = self._compute(expr, inner)
        self._known.append((expr, value))
        return value

    def _compute(self, expr: ir.Expr, inner: list[tirx.For]) -> Value:
        graph = self._graph
        if isinstance(expr, ir.TensorLoad):
            self._flow.inputs.append(self._stream(expr, inner))
            return graph.input()
        if isinstance(expr, tirx.Cast) and dtype_of(expr.value) in NARROW_TYPES:
            return self._widened(expr.value, inner)
        if isinstance(expr, tirx.Cast):
            return self._value(expr.value, inner)
        if operation := _OPERATIONS.get(type(expr)) or _shift(expr):
            return graph.binary(operation, self._value(expr.a, inner), self._value(expr.b, inner))
        if (rectified := _rectified(expr)) is not None:
            value = self._value(rectified, inner)
            return graph.binary("mul", value, graph.compare(">0", value))
        raise ScheduleError(f"the fabric has no operation for {expr}")

    def _widened(self, narrow: ir.Expr, inner: list[tirx.For]) -> Value:
        graph, kind = self._graph, type_of(narrow)
        while isinstance(narrow, tirx.Cast) and _keeps_low_bits(narrow, kind.bits):
            narrow = narrow.value
        if isinstance(narrow, ir.TensorLoad) and dtype_of(narrow) in NARROW_TYPES:
            word = self._shifted_down(narrow, inner)
        elif isinstance(narrow, tirx.Cast) and dtype_of(narrow.value) in NARROW_TYPES:
            word = self._widened(narrow.value, inner)
        else:
            word = self._value(narrow, inner)
        value = graph.binary("and", word, graph.constant((1 << kind.bits) - 1))
        if not kind.is_signed:
            return value
        sign = graph.constant(1 << kind.bits - 1)
        return graph.binary("sub", graph.binary("xor", value, sign), sign)

    def _shifted_down(self, load: ir.TensorLoad, inner: list[tirx.For]) -> Value:
        """A word with a narrow element in its lowest bits."""
        graph, stream, bits = self._graph, self._stream(load, inner), type_of(load).bits
        is_single = constant_of(stream.count) == 1
        if not is_single and not lanes.is_whole_bytes(stream.step, bits):
            raise ScheduleError(f"a port cannot stream {load}: its stride is not whole bytes")
        self._flow.inputs.append(stream)
        first, step = lanes.first_bit(stream.first), lanes.bit_step(stream.step, bits)
        if is_single or constant_of(step) == 0:
            return graph.binary("srl", graph.input(), self._constant(first))
        course = self._constant(first - step), self._constant(step)
        if course not in self._shifts:
            position = graph.counter(*course)
            self._shifts[course] = graph.binary("and", position, graph.constant(WORD_BITS - 1))
        return graph.binary("srl", graph.input(), self._shifts[course])

    def _constant(self, expr: ir.Expr) -> Constant:
        if (number := constant_of(expr)) is not None:
            return self._graph.constant(number)
        parameters = self._flow.parameters
        name = next((name for name, known in parameters.items() if same(known, expr)), None)
        name = name or f"p{len(parameters)}"
        parameters[name] = expr
        return self._graph.parameter(name)

    def _stream(self, load: ir.TensorLoad, inner: list[tirx.For]) -> Stream:
        loops = [*inner, self._steps]
        count, stride = index(1), None
        for loop in (loop for loop in loops if constant_of(loop.extent) != 1):
            step = stride_of(load, loop.loop_var)
            stride = step if stride is None else stride
            if step is None or not provably_equal(step, stride * count):
                raise ScheduleError(f"a port cannot stream {load}: its stride is not constant")
            count = simplify(count * loop.extent)
        first = substitute(load, {loop.loop_var: index(0) for loop in loops})
        first = tirx.BufferLoad(first.source, [simplify(subscript) for subscript in first.indices])
        return Stream(first, count, index(1) if stride is None else stride)


def _keeps_low_bits(cast: tirx.Cast, bits: int) -> bool:
    source = cast.value
    return dtype_of(source) in (*NARROW_TYPES, *WORD_TYPES) and type_of(source).bits >= bits


def _shift(expr: ir.Expr) -> str | None:
    """The fabric's right shift brings in zeros, and it reads all the bits of an amount."""
    if not isinstance(expr, tirx.LShift | tirx.RShift):
        return None
    if constant_of(expr.b) not in range(WORD_BITS):
        return None
    if isinstance(expr, tirx.LShift):
        return "shl"
    return "srl" if dtype_of(expr) == "uint32" else None


def _rectified(expr: ir.Expr) -> ir.Expr | None:
    """`x`, if `expr` is `max(x, 0)` of signed words."""
    if isinstance(expr, tirx.Max) and dtype_of(expr) == "int32":
        for value, bound in ((expr.a, expr.b), (expr.b, expr.a)):
            if constant_of(bound) == 0:
                return value
    return None
