"""How the PEs and ports of a device are wired."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from tvm_cgra.fabric.device import Device


class Side(IntEnum):
    NORTH = 0
    EAST = 1
    SOUTH = 2
    WEST = 3

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def opposite(self) -> Side:
        return Side((self + 2) % 4)

    @property
    def others(self) -> list[Side]:
        return [side for side in Side if side != self]


class Site(NamedTuple):
    """A PE. Input ports sit in the row above the first, output ports in the row below the last."""

    row: int
    column: int

    def __str__(self) -> str:
        return f"PE({self.row},{self.column})"


@dataclass(frozen=True)
class Link:
    """A one-way connection that leaves `source` by `exit` and enters `target` by `entry`."""

    source: Site
    exit: Side
    target: Site
    entry: Side


def pe_sites(device: Device) -> list[Site]:
    return [Site(row, column) for row in range(device.rows) for column in range(device.columns)]


def input_sites(device: Device) -> list[Site]:
    return [Site(-1, port) for port in range(device.input_ports)]


def output_sites(device: Device) -> list[Site]:
    return [Site(device.rows, port) for port in range(device.output_ports)]


@cache
def links(device: Device) -> tuple[Link, ...]:
    found = [
        Link(site, Side.SOUTH, Site(0, site.column), Side.NORTH) for site in input_sites(device)
    ]
    pes = pe_sites(device)
    receivers = {*pes, *output_sites(device)}
    for site in pes:
        row, column = site
        for side, (down, right) in zip(Side, [(-1, 0), (0, 1), (1, 0), (0, -1)], strict=True):
            target, entry = Site(row + down, column + right), side.opposite
            if not 0 <= target.column < device.columns and row + 1 < device.rows:
                # On the left and right borders, an output feeds the same side of the PE below.
                target, entry = Site(row + 1, column), side
            if target in receivers:
                found.append(Link(site, side, target, entry))
    return tuple(found)


def links_by_exit(device: Device) -> dict[tuple[Site, Side], Link]:
    return {(link.source, link.exit): link for link in links(device)}


def links_by_entry(device: Device) -> dict[tuple[Site, Side], Link]:
    return {(link.target, link.entry): link for link in links(device)}
