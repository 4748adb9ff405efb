"""Drawing a bitstream as SVG: the PEs, their operations, the routes and the ports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from tvm_cgra.fabric import bitstream as bits
from tvm_cgra.fabric import grid
from tvm_cgra.fabric.bitstream import Firing, OperandSource, OutputSource, PeBits, Result
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.grid import Link, Side, Site

__all__ = ["draw"]

Point = tuple[int, int]

_PITCH, _HALF_PE, _LANE, _MARGIN, _HEADER = 176, 68, 52, 130, 200
_ALU_SIZE, _PORT_SIZE = (88, 56), (52, 24)
_BORDER_GAP, _PORT_GAP = 24, 30
_OUTWARD = {Side.NORTH: (0, -1), Side.EAST: (1, 0), Side.SOUTH: (0, 1), Side.WEST: (-1, 0)}
_STREAM_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#8c564b",
    "#7b52ab",
    "#999933",
)
_RESULT_COLOUR, _FAULT_COLOUR, _FAINT = "#444444", "#d62728", "#c4c9cf"
_SYMBOLS = {"add": "+", "mul": "\N{MULTIPLICATION SIGN}", "sub": "-", "shl": "<<", "srl": ">>"}
_LEGEND = (
    "Colours follow the input ports; grey is a result; red dashes are a route that cannot work."
)


def draw(words: Sequence[int], device: Device, title: str = "") -> str:
    """A picture of a configuration, read from its bitstream alone."""
    return _Picture(bits.decode(words, device), device).render(title)


def _centre(site: Site) -> Point:
    return _MARGIN + site.column * _PITCH, _HEADER + site.row * _PITCH


def _edge(site: Site, side: Side, leaving: bool, beyond: int = 0) -> Point:
    """Where a link meets a PE. Links keep to the right, so the two directions never overlap."""
    (x, y), (dx, dy) = _centre(site), _OUTWARD[side]
    lane, reach = _LANE if leaving else -_LANE, _HALF_PE + beyond
    return x + dx * reach - dy * lane, y + dy * reach + dx * lane


def _label(pe: PeBits) -> list[str]:
    """A PE's operation, in terms of the sides that its operands come from."""
    left, right = (_operand(pe, n) for n in (0, 1))
    code = pe[bits.ALU]
    operation = bits.ALU_OPERATIONS[code if code < len(bits.ALU_OPERATIONS) else 0]
    formula = (
        f"{left} {_SYMBOLS.get(operation, operation)} {'self' if pe[bits.FEEDBACK] else right}"
    )
    control = Side(pe[bits.CONTROL_SOURCE]).name[0]
    notes = []
    if pe[bits.FIRING] == Firing.MERGE:
        formula = f"merge {left}, {right}" if pe[bits.RESULT] == Result.SELECT else formula
    elif pe[bits.RESULT] == Result.SELECT:
        formula = f"{control} ? {right} : {left}"
    elif pe[bits.FIRING] == Firing.JOIN_WITH_CONTROL:
        notes.append(f"steered by {control}")
    if pe[bits.RESULT] == Result.COMPARISON:
        formula += " > 0" if pe[bits.COMPARE_POSITIVE] else " == 0"
    if any(pe[source] == OutputSource.DELAYED for source in bits.OUTPUT_SOURCE):
        notes.append(f"every {pe[bits.DELAY]}")
    if pe[bits.INITIAL_TOKEN] or (pe[bits.FEEDBACK] and pe[bits.INITIAL_VALUE]):
        notes.append(f"first {_number(pe[bits.INITIAL_VALUE])}")
    return [formula, *notes]


def _operand(pe: PeBits, operand: int) -> str:
    names = [side.name[0] for side in Side] + [_number(pe[bits.CONSTANT]), "self"]
    source = pe[bits.OPERAND_SOURCE[operand]]
    return names[source] if source <= OperandSource.RESULT else "?"


def _number(word: int) -> str:
    signed = bits.signed(word)
    return str(signed) if abs(signed) < 100_000 else hex(word)


class _Picture:
    def __init__(self, pes: dict[Site, PeBits], device: Device) -> None:
        self.pes, self.device = pes, device
        self.leaving, self.entering = grid.links_by_exit(device), grid.links_by_entry(device)
        self.root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")

    def render(self, title: str) -> str:
        width = max(2 * _MARGIN + (self.device.columns - 1) * _PITCH, 600)
        height = _HEADER + self.device.rows * _PITCH
        self.root.attrib |= {
            "width": str(width),
            "height": str(height),
            "font-family": "sans-serif",
        }
        self.root.attrib |= {"viewBox": f"0 0 {width} {height}", "text-anchor": "middle"}
        self.add("rect", width=width, height=height, fill="white")
        self.text(
            (width // 2, 34), title, min(18, 2 * width // (len(title) + 20)), font_weight="bold"
        )
        self.text((width // 2, height - 16), _LEGEND, 11, fill="#666666")
        for site in self.pes:
            x, y = _centre(site)
            self.box((x, y), (2 * _HALF_PE, 2 * _HALF_PE), "#f6f7f9", _FAINT)
            self.text((x, y - _HALF_PE + 11), str(site), 9, fill="#888888")
        for link in grid.links(self.device):
            self.draw_link(link)
        for site in self.pes:
            self.draw_inside(site)
        ElementTree.indent(self.root)
        return ElementTree.tostring(self.root, encoding="us-ascii").decode() + "\n"

    def add(self, tag: str, **attributes: Any) -> ElementTree.Element:
        named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        return ElementTree.SubElement(self.root, tag, named)

    def text(self, at: Point, text: str, size: int, **style: Any) -> None:
        element = self.add("text", x=at[0], y=at[1], font_size=size, **style)
        element.text = "".join(char if char.isprintable() else " " for char in text)

    def box(self, centre: Point, size: Point, fill: str, stroke: str) -> None:
        x, y = centre[0] - size[0] // 2, centre[1] - size[1] // 2
        self.add("rect", x=x, y=y, width=size[0], height=size[1], rx=7, fill=fill, stroke=stroke)

    def line(self, points: list[Point], colour: str, works: bool = True) -> None:
        style = (
            {"stroke": colour} if works else {"stroke": _FAULT_COLOUR, "stroke_dasharray": "5 4"}
        )
        path = " ".join(f"{x},{y}" for x, y in points)
        self.add("polyline", points=path, fill="none", stroke_width=2.5, **style)

    def colour(self, site: Site, side: Side) -> str:
        """The colour of the stream that enters a PE by `side`."""
        for _ in self.entering:  # Routes can form a ring, so the walk back is bounded.
            link = self.entering.get((site, side))
            if link is None:
                break
            if link.source not in self.pes:
                return _STREAM_COLOURS[link.source.column % len(_STREAM_COLOURS)]
            driver = self.pes[link.source].driver(link.exit)
            if driver is None:
                break
            site, side = link.source, driver
        return _RESULT_COLOUR

    def draw_link(self, link: Link) -> None:
        sender, receiver = self.pes.get(link.source), self.pes.get(link.target)
        listens = receiver is None or bool(receiver[bits.INPUT_ENABLED[link.entry]])
        used = listens if sender is None else bool(sender.feeders(link.exit))
        colour = self.colour(link.target, link.entry) if used else _FAINT
        points = [_edge(link.source, link.exit, True), _edge(link.target, link.entry, False)]
        if sender is None:
            points[0] = _edge(link.target, link.entry, False, _PORT_GAP)
            self.port(points[0], -1, f"in {link.source.column}", colour)
        elif receiver is None:
            points[1] = _edge(link.source, link.exit, True, _PORT_GAP)
            self.port(points[1], 1, f"out {link.source.column}", colour)
        elif link.exit == link.entry:
            # On the border. Successive links overlap in height, so they take turns at two depths.
            gap = _BORDER_GAP + 10 * (link.source.row % 2)
            points[1:1] = [
                _edge(link.source, link.exit, True, gap),
                _edge(link.target, link.entry, False, gap),
            ]
        if used:
            self.line(points, colour, listens)
            (x, y), (dx, dy) = points[-1], _OUTWARD[link.entry]
            barbs = [(x + 10 * dx + 5 * turn * dy, y + 10 * dy + 5 * turn * dx) for turn in (1, -1)]
            self.add(
                "polygon", points=" ".join(f"{a},{b}" for a, b in [(x, y), *barbs]), fill=colour
            )

    def port(self, end: Point, direction: int, name: str, colour: str) -> None:
        x, y = end[0], end[1] + direction * _PORT_SIZE[1] // 2
        self.box((x, y), _PORT_SIZE, colour, colour)
        self.text((x, y + 4), name, 12, fill="white", font_weight="bold")

    def draw_inside(self, site: Site) -> None:
        pe, centre = self.pes[site], _centre(site)
        for side in Side:
            end = _edge(site, side, True)
            for feeder in pe.feeders(side):
                works = feeder == pe.driver(side) and (site, side) in self.leaving
                if feeder is None:
                    self.line([centre, end], _RESULT_COLOUR, works)
                else:
                    start = _edge(site, feeder, False)
                    vertical = feeder in (Side.NORTH, Side.SOUTH)
                    corner = (start[0], end[1]) if vertical else (end[0], start[1])
                    self.line([start, corner, end], self.colour(site, feeder), works)
            uses = [
                bits.input_feeds_control(side),
                *(bits.input_feeds_operand(side, n) for n in (0, 1)),
            ]
            if any(pe[use] for use in uses):
                self.line([_edge(site, side, False), centre], self.colour(site, side))
        if any(pe[enabled] for enabled in bits.OPERAND_ENABLED):
            self.box(centre, _ALU_SIZE, "#fff3cf", _RESULT_COLOUR)
            lines = _label(pe)
            for number, text in enumerate(lines):
                size = min(11 if number else 15, 145 // len(text))
                self.text((centre[0], centre[1] + 12 + 14 * number - 7 * len(lines)), text, size)
