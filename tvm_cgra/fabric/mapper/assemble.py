"""Turning a placed and routed graph into the bits of each PE."""

from __future__ import annotations

from dataclasses import dataclass

from tvm_cgra.fabric import bitstream as bits
from tvm_cgra.fabric.bitstream import Field, Firing, OperandSource, OutputSource, PeBits, Result
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.graph import COMPARISONS, Constant, Node, Stream
from tvm_cgra.fabric.grid import Link, Side, Site, pe_sites
from tvm_cgra.fabric.mapper.netlist import CONTROL, Kind, Netlist
from tvm_cgra.fabric.mapper.search import Layout


@dataclass(frozen=True)
class Patch:
    """To set a parameter, overwrite word `word` of the bitstream with `base_bits | value`."""

    word: int
    base_bits: int


def assemble(
    nodes: list[Node], netlist: Netlist, layout: Layout, device: Device
) -> tuple[tuple[int, ...], dict[str, tuple[Patch, ...]]]:
    """The bitstream of a netlist whose cells are `nodes`, and where its parameters go."""
    pes = {site: PeBits() for site in pe_sites(device)}
    _connect(pes, nodes, netlist, layout)
    patches: dict[str, tuple[Patch, ...]] = {}
    for node, kind, site in zip(nodes, netlist.cells, layout.sites, strict=True):
        if kind == Kind.PE:
            pe = pes[site]
            for field, constant in _program(pe, node).items():
                if isinstance(constant.value, int):
                    pe[field] = constant.value
                else:
                    word = field.start // 32
                    patch = Patch(bits.first_word(site, device) + word, pe.words[word])
                    patches[constant.value] = (*patches.get(constant.value, ()), patch)
    return bits.encode(pes, device), patches


def _connect(pes: dict[Site, PeBits], nodes: list[Node], netlist: Netlist, layout: Layout) -> None:
    # Wires of one stream may join as well as fork. Each is laid from its sink back to the first
    # link already in use, so that every link has one driver and leads somewhere.
    laid: set[Link] = set()
    for wire, route in zip(netlist.wires, layout.routes, strict=True):
        if netlist.cells[wire.sink] == Kind.PE:
            pe, side = pes[route[-1].target], route[-1].entry
            if wire.pin == CONTROL:
                pe[bits.CONTROL_SOURCE], pe[bits.input_feeds_control(side)] = side, 1
            else:
                pe[bits.OPERAND_SOURCE[wire.pin]] = side
                pe[bits.input_feeds_operand(side, wire.pin)] = 1
        for step, link in reversed(list(enumerate(route))):
            if link in laid:
                break
            laid.add(link)
            if link.target in pes:
                pes[link.target][bits.INPUT_ENABLED[link.entry]] = 1
            if step:
                pe, entry = pes[link.source], route[step - 1].entry
                pe[bits.OUTPUT_SOURCE[link.exit]] = link.exit.others.index(entry)
                pe[bits.input_feeds_output(entry, link.exit)] = 1
            elif link.source in pes:
                pe, periodic = pes[link.source], nodes[wire.source].operation == "accumulate"
                source = OutputSource.DELAYED if periodic else OutputSource.RESULT
                pe[bits.OUTPUT_SOURCE[link.exit]] = source
                pe[bits.result_feeds_output(link.exit)] = 1
    for kind, site in zip(netlist.cells, layout.sites, strict=True):
        if kind == Kind.INPUT:
            # With no fork, as for an input that nothing uses, the buffer discards its tokens.
            pes[Site(0, site.column)][bits.INPUT_ENABLED[Side.NORTH]] = 1
    driven = {(link.source, link.exit) for link in laid}
    for site, pe in pes.items():
        for side in Side:
            if (site, side) not in driven:
                pe[bits.OUTPUT_SOURCE[side]] = OutputSource.NOTHING


def _program(pe: PeBits, node: Node) -> dict[Field, Constant]:
    """Set a PE's operation. Returns the fields that are to hold constants."""
    constants = {}
    # An operation on one stream adds 0 to it; the second operand must be valid all the same.
    for pin, operand in enumerate((*node.operands, Constant(0))[:2]):
        pe[bits.OPERAND_ENABLED[pin]] = 1
        if not isinstance(operand, Stream):
            pe[bits.OPERAND_SOURCE[pin]] = OperandSource.CONSTANT
            constants[bits.CONSTANT] = operand
    match node:
        case Node("accumulate", _, Constant() as period):
            pe[bits.FEEDBACK] = 1
            constants[bits.DELAY] = period
        case Node("counter", _, Constant() as start):
            pe[bits.FEEDBACK] = 1
            constants[bits.INITIAL_VALUE] = start
        case Node("previous", _, Constant() as initial):
            pe[bits.INITIAL_TOKEN] = 1
            constants[bits.INITIAL_VALUE] = initial
        case Node("select"):
            pe[bits.RESULT], pe[bits.FIRING] = Result.SELECT, Firing.JOIN_WITH_CONTROL
        case Node(test) if test in COMPARISONS:
            pe[bits.RESULT], pe[bits.COMPARE_POSITIVE] = Result.COMPARISON, test == ">0"
        case Node(operation):
            pe[bits.ALU] = bits.ALU_OPERATIONS.index(operation)
    return constants
