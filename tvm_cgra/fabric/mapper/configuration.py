"""Mapping a graph, and what comes of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.bitstream import DELAY, WORD_MASK, WORDS_PER_PE
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.graph import Graph
from tvm_cgra.fabric.mapper.assemble import Patch, assemble
from tvm_cgra.fabric.mapper.netlist import Kind, live_nodes, netlist_of
from tvm_cgra.fabric.mapper.search import MappingError, place_and_route
from tvm_cgra.fabric.simulator import Soc

_WARM_UP_CYCLES = 1000
_MEASURED_CYCLES = 5040
_NOMINAL_PARAMETER = 64


@dataclass(frozen=True)
class Configuration:
    """A graph mapped to a device."""

    device: Device
    words: tuple[int, ...]
    """The bitstream, unsigned, with every parameter 0."""
    input_ports: tuple[int, ...]
    """The port of each of the graph's inputs, in the order that they were made."""
    output_ports: tuple[int, ...]
    patches: Mapping[str, tuple[Patch, ...]] = field(hash=False)

    def with_parameters(self, values: Mapping[str, int]) -> tuple[int, ...]:
        """The bitstream with a value for each parameter."""
        if set(values) != set(self.patches):
            raise CgraError(f"the parameters are {sorted(self.patches)}, not {sorted(values)}")
        words = list(self.words)
        for name, value in values.items():
            for patch in self.patches[name]:
                is_period = patch.word % WORDS_PER_PE == DELAY.start // 32
                if is_period and not 1 <= value <= Device.max_delay:
                    raise CgraError(
                        f"the period {name} must be 1 to {Device.max_delay}, not {value}"
                    )
                words[patch.word] = patch.base_bits | int(value) & WORD_MASK
        return tuple(words)

    @cached_property
    def throughput(self) -> float:
        """`throughput_with` every parameter at 64, which is a long period for an accumulator."""
        return self.throughput_with(dict.fromkeys(self.patches, _NOMINAL_PARAMETER))

    def throughput_with(self, parameters: Mapping[str, int]) -> float:
        """Tokens a cycle that the busiest input takes on the simulator, with no bank conflicts."""
        soc = Soc(self.device, 1 << 16, ideal_memory=True)
        soc.configure(self.with_parameters(parameters), 0)
        endless = _WARM_UP_CYCLES + 2 * _MEASURED_CYCLES
        for port in self.input_ports:
            soc.set_input(port, 0, endless)
        for port in self.output_ports:
            soc.set_output(port, 0, endless)
        soc.write(self.device.registers.control, self.device.registers.START)
        soc.advance(_WARM_UP_CYCLES)
        before, _ = soc.words_moved()
        soc.advance(_MEASURED_CYCLES)
        after, _ = soc.words_moved()
        return max(after[port] - before[port] for port in self.input_ports) / _MEASURED_CYCLES


def map_graph(
    graph: Graph, device: Device, input_ports: tuple[int, ...] | None = None
) -> Configuration:
    """Place and route for the highest rate, and then for short routes.

    `input_ports` fixes the port of each input.
    Graphs that differ only in their constants and operations share one search.
    """
    netlist = netlist_of(graph, input_ports)
    if Kind.OUTPUT not in netlist.cells:
        raise MappingError("the graph has no output")
    layout = place_and_route(netlist, device)
    words, patches = assemble([graph.nodes[n] for n in live_nodes(graph)], netlist, layout, device)
    placed = list(zip(netlist.cells, layout.sites, strict=True))
    inputs, outputs = (
        tuple(site.column for kind, site in placed if kind == ports)
        for ports in (Kind.INPUT, Kind.OUTPUT)
    )
    return Configuration(device, words, inputs, outputs, patches)
