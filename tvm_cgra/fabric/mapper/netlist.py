"""A graph reduced to what placement depends on: cells, the wires between them, and timing."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from tvm_cgra.fabric.graph import Graph, Stream

CONTROL = 2
"""The pin of a select's condition. Pins 0 and 1 are the operands."""


class Kind(Enum):
    INPUT = "input ports"
    PE = "PEs"
    OUTPUT = "output ports"


@dataclass(frozen=True)
class Wire:
    source: int
    sink: int
    pin: int
    delay: int
    """Cycles from the end of the route until the sink has its result for that token."""
    dense: bool
    """Whether it carries a token for every input token, as wires after an accumulator do not."""


@dataclass(frozen=True)
class Loop:
    """Wires that part and meet again, each taken forwards (1) or backwards (-1).

    A buffer passes a token a cycle only while it holds exactly one, so the graph runs at full rate
    only if the signed delays around every dense loop sum to zero.
    """

    directions: dict[int, int]
    dense: bool


@dataclass(frozen=True)
class Netlist:
    cells: tuple[Kind, ...]
    wires: tuple[Wire, ...]
    """Sorted by source."""
    input_ports: tuple[int, ...] | None = None
    """The port of each input, or None to let the search choose."""

    def loops(self) -> list[Loop]:
        """A basis of the undirected cycles, closed by dense wires wherever possible."""
        group = list(range(len(self.cells)))
        # The wires from the root of each cell's spanning tree to the cell.
        reach: list[dict[int, int]] = [{} for _ in self.cells]
        found = []
        for number, wire in sorted(enumerate(self.wires), key=lambda item: not item[1].dense):
            around = _add(reach[wire.source] | {number: 1}, reach[wire.sink], -1)
            joined = group[wire.sink]
            if group[wire.source] == joined:
                found.append(Loop(around, wire.dense))
                continue
            for cell in [cell for cell, root in enumerate(group) if root == joined]:
                group[cell], reach[cell] = group[wire.source], _add(around, reach[cell], 1)
        return found


def _add(left: dict[int, int], right: dict[int, int], sign: int) -> dict[int, int]:
    sums = {wire: left.get(wire, 0) + sign * right.get(wire, 0) for wire in left | right}
    return {wire: direction for wire, direction in sums.items() if direction}


def live_nodes(graph: Graph) -> list[int]:
    """The ports and the nodes that some output needs, in order: a netlist's cells."""
    live = set()
    for number, node in reversed(list(enumerate(graph.nodes))):
        if number in live or node.operation in ("input", "output"):
            live.add(number)
            live.update(value.node for value in node.operands if isinstance(value, Stream))
    return sorted(live)


def netlist_of(graph: Graph, input_ports: tuple[int, ...] | None = None) -> Netlist:
    cell_of = {node: cell for cell, node in enumerate(live_nodes(graph))}
    cells, wires = [], []
    dense: list[bool] = []
    for number, cell in cell_of.items():
        node = graph.nodes[number]
        cells.append({"input": Kind.INPUT, "output": Kind.OUTPUT}.get(node.operation, Kind.PE))
        sources = {
            pin: cell_of[value.node]
            for pin, value in enumerate(node.operands)
            if isinstance(value, Stream)
        }
        dense.append(node.operation != "accumulate" and all(dense[s] for s in sources.values()))
        for pin, source in sources.items():
            # An operand's buffer and the result register take a cycle each. The control has no
            # buffer, and an initial token puts every result one token ahead.
            delay = 1 if pin == CONTROL or node.operation == "previous" else 2
            wires.append(Wire(source, cell, pin, delay, dense[source]))
    return Netlist(tuple(cells), tuple(sorted(wires, key=lambda wire: wire.source)), input_ports)
