"""Dataflow graphs over streams of 32-bit words: what a configuration of the fabric computes."""

from __future__ import annotations

from dataclasses import dataclass

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.device import Device

__all__ = ["BINARY_OPERATIONS", "COMPARISONS", "Constant", "Graph", "Node", "Stream", "Value"]

BINARY_OPERATIONS = ("add", "mul", "sub", "shl", "srl", "and", "or", "xor")
COMPARISONS = ("==0", ">0")


@dataclass(frozen=True)
class Stream:
    """The tokens that a node of a graph produces."""

    node: int


@dataclass(frozen=True)
class Constant:
    """A word held in a PE: a number, or the name of a parameter that is patched in at run time."""

    value: int | str


Value = Stream | Constant


@dataclass(frozen=True)
class Node:
    operation: str
    operands: tuple[Value, ...] = ()
    setting: Constant | None = None
    """The period of `accumulate`, the first token of `previous`, or the start of `counter`."""


class Graph:
    """A builder of dataflow graphs. Graphs with the same nodes are equal and hash alike.

    A PE holds one constant, so each operation needs at least one operand that is a stream.
    """

    def __init__(self) -> None:
        self.nodes: tuple[Node, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.nodes == other.nodes

    def __hash__(self) -> int:
        return hash(self.nodes)

    def input(self) -> Stream:
        """The stream of the next input port."""
        return self._add(Node("input"))

    def output(self, value: Value) -> None:
        """Send a stream to the next output port."""
        self._add(Node("output", (value,)))

    def constant(self, value: int) -> Constant:
        if not -(1 << 31) <= value < 1 << 32:
            raise CgraError(f"a constant must fit 32 bits; {value} does not")
        return Constant(int(value))

    def parameter(self, name: str) -> Constant:
        """A constant whose value is written into the bitstream at run time."""
        return Constant(name)

    def binary(self, operation: str, left: Value, right: Value) -> Stream:
        """Wrapping arithmetic. Shifts by 32 or more give 0."""
        _require_one_of(operation, BINARY_OPERATIONS)
        return self._add(Node(operation, (left, right)))

    def compare(self, test: str, value: Value) -> Stream:
        """1 where the signed token passes `test`, "==0" or ">0", and 0 elsewhere."""
        _require_one_of(test, COMPARISONS)
        return self._add(Node(test, (value,)))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Stream:
        """Choose by bit 0 of `condition`. All three streams are consumed."""
        if not isinstance(condition, Stream):
            raise CgraError("the condition of select must be a stream, not a constant")
        return self._add(Node("select", (if_false, if_true, condition)))

    def accumulate(self, value: Value, every: int | Constant) -> Stream:
        """The running sum since the launch began, emitted after every `every` tokens."""
        period = every if isinstance(every, Constant) else Constant(int(every))
        if isinstance(period.value, int) and not 1 <= period.value <= Device.max_delay:
            raise CgraError(
                f"accumulate emits every 1 to {Device.max_delay} tokens, not every {period.value}"
            )
        return self._add(Node("accumulate", (value,), period))

    def previous(self, value: Value, initial: int | Constant = 0) -> Stream:
        """The stream one token late: `initial`, then its first token, and so on."""
        first = initial if isinstance(initial, Constant) else self.constant(initial)
        return self._add(Node("previous", (value,), first))

    def counter(self, start: Constant, step: Constant) -> Stream:
        """`start + step`, `start + 2 * step`, ... in each launch, as fast as they are taken."""
        self.nodes += (Node("counter", (step, step), start),)
        return Stream(len(self.nodes) - 1)

    def _add(self, node: Node) -> Stream:
        for operand in node.operands:
            if not isinstance(operand, Constant) and not self._owns(operand):
                raise CgraError(f"{node.operation}: {operand!r} is not a value of this graph")
        if node.operands and all(isinstance(operand, Constant) for operand in node.operands[:2]):
            raise CgraError(f"{node.operation} needs a stream to work on, not constants alone")
        self.nodes += (node,)
        return Stream(len(self.nodes) - 1)

    def _owns(self, value: object) -> bool:
        return (
            isinstance(value, Stream)
            and 0 <= value.node < len(self.nodes)
            and self.nodes[value.node].operation != "output"
        )


def _require_one_of(name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        raise CgraError(f"the fabric has no operation {name!r}; it has {', '.join(known)}")
