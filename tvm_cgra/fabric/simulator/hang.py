"""Why a launch hangs: from each unfinished port, follow who waits for whom to the cause."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any

from tvm_cgra.fabric import bitstream as bits
from tvm_cgra.fabric.bitstream import Firing, OperandSource, OutputSource, PeBits
from tvm_cgra.fabric.device import WORD_BYTES, Device
from tvm_cgra.fabric.grid import Side, Site, links_by_entry, links_by_exit, pe_sites
from tvm_cgra.fabric.simulator.state import FIRST_OPERAND, PortPhase, pe_index

Wait = tuple[Callable[..., Any], Site, int]
"""A question to ask next, about a PE and one of its sides or operands."""


def port_name(port: int, device: Device) -> str:
    is_output, column = divmod(port, device.columns)
    return f"{'output' if is_output else 'input'} port {column}"


def explain_hang(state: Any, device: Device) -> list[str]:
    """One line for each port that has not finished."""
    fabric, lines = _StuckFabric(state, device), []
    for port, phase in enumerate(state["port_phase"]):
        if phase != PortPhase.STREAMING:
            continue
        is_output, column = divmod(port, device.columns)
        stride = WORD_BYTES if is_output else max(1, state["stride"][port])
        progress = f"{state['moved'][port]} of {-(-state['size'][port] // stride)} words"
        if is_output:
            cause = fabric.follow((fabric.silent_output, Site(device.rows - 1, column), Side.SOUTH))
            lines.append(f"{port_name(port, device)} is starved after {progress}: {cause}")
        else:
            cause = fabric.follow((fabric.full_input, Site(0, column), Side.NORTH))
            lines.append(f"{port_name(port, device)} is blocked after {progress}: {cause}")
    return lines


class _StuckFabric:
    """Each question is answered with the cause, or with the next question."""

    def __init__(self, state: Any, device: Device) -> None:
        self.state, self.device = state, device
        self.pes = {
            site: PeBits.of_words(state["configuration"][:, pe_index(site, device)])
            for site in pe_sites(device)
        }
        self.leaving, self.entering = links_by_exit(device), links_by_entry(device)

    def follow(self, first: Wait) -> str:
        chain: list[Wait] = []
        answer: Wait | str = first
        while not isinstance(answer, str):
            if answer in chain:
                answer = f"the tokens around {answer[1]} wait for each other"
                break
            chain.append(answer)
            question, site, which = answer
            answer = question(site, which)
        path = [str(site) for site, _ in groupby(site for _, site, _ in chain)]
        return f"{answer} (traced through {', '.join(path)})"

    def ready(self, site: Site, buffer: int) -> bool:
        return bool(self.state["ready"][buffer, pe_index(site, self.device)])

    def shows_token(self, site: Site, buffer: int) -> bool:
        slot = "newer_valid" if self.ready(site, buffer) else "older_valid"
        return bool(self.state[slot][buffer, pe_index(site, self.device)])

    def output_ready(self, site: Site, side: Side) -> bool:
        link = self.leaving.get((site, side))
        return link is not None and self.ready(link.target, link.entry)

    def port_state(self, port: int, verb: str) -> str:
        name = port_name(port, self.device)
        if not self.state["size"][port]:
            return f"{name} is off"
        return f"{name} has {verb} all its {self.state['moved'][port]} words"

    def silent_output(self, site: Site, side: Side) -> Wait | str:
        pe = self.pes[site]
        source = pe[bits.OUTPUT_SOURCE[side]]
        if not pe.bits:
            return f"{site} is not configured"
        if (driver := pe.driver(side)) is not None:
            return self.empty_input, site, driver
        if source == OutputSource.NOTHING:
            return f"the {side} output of {site} has no source"
        if source == OutputSource.DELAYED and not pe[bits.DELAY]:
            return f"{site} has a delay of 0, which never emits"
        return self.idle_alu, site, 0

    def empty_input(self, site: Site, side: Side) -> Wait | str:
        link = self.entering.get((site, side))
        if link is None:
            return f"{site} waits at its {side} input, which is not connected"
        if not self.pes[site][bits.INPUT_ENABLED[side]] or self.shows_token(site, side):
            return self.full_input, site, side
        if link.source not in self.pes:
            return self.port_state(site.column, "delivered")
        return self.silent_output, link.source, link.exit

    def full_input(self, site: Site, side: Side) -> Wait | str:
        pe = self.pes[site]
        if not pe[bits.INPUT_ENABLED[side]]:
            return f"the {side} input buffer of {site} is disabled"
        for output in side.others:
            if pe[bits.input_feeds_output(side, output)] and not self.output_ready(site, output):
                return self.blocked_output, site, output
        for operand in (0, 1):
            full = not self.ready(site, FIRST_OPERAND + operand)
            if pe[bits.input_feeds_operand(side, operand)] and full:
                return self.idle_alu, site, 0
        if not pe[bits.input_feeds_control(side)]:
            return f"the {side} input of {site} passes its tokens on, but none gets through"
        if pe[bits.FIRING] != Firing.JOIN_WITH_CONTROL:
            return (
                f"the {side} input of {site} feeds the control, which its firing rule never takes"
            )
        return self.idle_alu, site, 0

    def blocked_output(self, site: Site, side: Side) -> Wait | str:
        link = self.leaving.get((site, side))
        if link is None:
            return f"{site} sends to its {side} output, which is not connected"
        if link.target not in self.pes:
            return self.port_state(self.device.columns + site.column, "written") + " and is full"
        return self.full_input, link.target, link.entry

    def idle_alu(self, site: Site, _: int) -> Wait | str:
        pe = self.pes[site]
        for side in Side:
            if pe[bits.result_feeds_output(side)] and not self.output_ready(site, side):
                return self.blocked_output, site, side
        absent = [n for n in (0, 1) if not self.shows_token(site, FIRST_OPERAND + n)]
        if len(absent) > (pe[bits.FIRING] == Firing.MERGE):
            return self.empty_operand, site, absent[0]
        if pe[bits.FIRING] == Firing.JOIN_WITH_CONTROL:
            return self.empty_input, site, Side(pe[bits.CONTROL_SOURCE])
        return f"{site} has its operands, but no result of it gets through"

    def empty_operand(self, site: Site, operand: int) -> Wait | str:
        pe, name = self.pes[site], f"operand {operand + 1} of {site}"
        source = pe[bits.OPERAND_SOURCE[operand]]
        if not pe[bits.OPERAND_ENABLED[operand]]:
            return f"the buffer of {name} is disabled"
        if source < OperandSource.CONSTANT:
            return self.empty_input, site, Side(source)
        if source == OperandSource.RESULT:
            return f"{name} waits for the PE's own result, and no token is in that loop"
        return f"{name} has no source"
