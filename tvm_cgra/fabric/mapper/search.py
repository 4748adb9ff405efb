"""Placing and routing a netlist: the annealer's tables, its schedule, and its answer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import grid
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.grid import Link, Site
from tvm_cgra.fabric.mapper import anneal
from tvm_cgra.fabric.mapper.anneal import CHOICES, EXCLUSIVE, MAX_LINKS, SKEWED, UNREACHABLE
from tvm_cgra.fabric.mapper.netlist import CONTROL, Kind, Netlist
from tvm_cgra.fabric.native import new_record

_NO_LINK = MAX_LINKS - 1
_NO_SCORE = 0x7FFF_FFFF
_NEIGHBOURS = 8
_DETOURS = [0] * 10 + [2] * 4 + [4, 6]
"""How many links longer than the shortest a route may be; one is drawn for each walk."""
_COOLINGS = [(60, 100), (60, 100), (120, 100), (120, 100), (240, 100), (120, 30)]
"""Moves for each pair of wires, and the cost of skew."""
_HOPELESS_CLASHES = 3
_LEAST_COOLINGS = 2
_MAX_MOVES = 500_000


class MappingError(CgraError):
    """A graph does not fit a device."""


@dataclass(frozen=True)
class Layout:
    sites: tuple[Site, ...]
    """By cell."""
    routes: tuple[tuple[Link, ...], ...]
    """By wire."""


def place_and_route(netlist: Netlist, device: Device) -> Layout:
    """The same netlist always gets the same layout."""
    outcome = _search(netlist, device)
    if isinstance(outcome, str):
        raise MappingError(f"the graph does not fit {device.name}: {outcome}")
    return outcome


def _sites_by_kind(device: Device) -> dict[Kind, list[Site]]:
    return {
        Kind.INPUT: grid.input_sites(device),
        Kind.OUTPUT: grid.output_sites(device),
        Kind.PE: grid.pe_sites(device),
    }


def _sites(device: Device) -> list[Site]:
    return [site for sites in _sites_by_kind(device).values() for site in sites]


@lru_cache(maxsize=1024)
def _search(netlist: Netlist, device: Device) -> Layout | str:
    """A layout, or why there is none: failures are remembered too."""
    needed = Counter(netlist.cells)
    for kind, sites in _sites_by_kind(device).items():
        if needed[kind] > len(sites):
            return f"it needs {needed[kind]} {kind.value} and the device has {len(sites)}"
    workspace, work = new_record(anneal.WORKSPACE)
    for name, table in _device_tables(device).items():
        work[name][: len(table)] = table
    _describe_netlist(work, netlist, device)
    _anneal(workspace, work)
    links, sites = grid.links(device), _sites(device)
    if work["best_score"] == _NO_SCORE:
        users = work["users"]
        link = links[int(users.argmax())]
        return (
            f"the links between PEs ran out; the last routing tried was {work['clashes']} short, "
            f"with {users.max()} streams into the {link.entry} side of {link.target}"
        )
    routes = [
        tuple(links[step & ~EXCLUSIVE] for step in work["route"][anneal.BEST, wire, :length])
        for wire, length in enumerate(work["length"][anneal.BEST, : len(netlist.wires)])
    ]
    return Layout(tuple(sites[n] for n in work["best_site"][: len(netlist.cells)]), tuple(routes))


def _anneal(workspace: np.ndarray, work: Any) -> None:
    """Cool repeatedly, until the paths are balanced or no routing is in sight."""
    work["tolerance"] = -256 * np.log((np.arange(anneal.QUANTILES) + 0.5) / anneal.QUANTILES)
    work["detours"] = _DETOURS
    work["best_score"] = score = _NO_SCORE
    for number, (effort, skew_cost) in enumerate(_COOLINGS, 1):
        any_routing_will_do = number > 1 and score == _NO_SCORE
        work["seed"], work["skew_cost"] = number, 0 if any_routing_will_do else skew_cost
        work["moves"] = min(effort * int(work["wires"]) ** 2, _MAX_MOVES)
        score = anneal.compile_annealer()(workspace)
        hopeless = score == _NO_SCORE and work["clashes"] >= _HOPELESS_CLASHES
        if number >= _LEAST_COOLINGS and (score < SKEWED or hopeless):
            return


def _describe_netlist(work: Any, netlist: Netlist, device: Device) -> None:
    loops, wires = netlist.loops(), netlist.wires
    work["cells"], work["wires"] = len(netlist.cells), len(wires)
    work["loops"], work["dense_loops"] = len(loops), sum(loop.dense for loop in loops)
    sources = [wire.source for wire in wires]
    for name, column in {
        "source": sources,
        "sink": [wire.sink for wire in wires],
        # A control has no buffer of its own. Sharing the input's with anything else can deadlock.
        "last_mark": [EXCLUSIVE * (wire.pin == CONTROL) for wire in wires],
        "first_sibling": np.searchsorted(sources, sources, "left"),
        "end_sibling": np.searchsorted(sources, sources, "right"),
    }.items():
        work[name][: len(wires)] = column
    for number, loop in enumerate(loops):
        for wire, direction in loop.directions.items():
            work["direction"][wire, number] = direction
            work["imbalance"][number] += direction * wires[wire].delay

    sites = _sites(device)
    free = {kind: iter(of_kind) for kind, of_kind in _sites_by_kind(device).items()}
    if netlist.input_ports is not None:
        free[Kind.INPUT] = (sites[port] for port in netlist.input_ports)
        work["fixed_sites"] = device.input_ports
    work["occupant"] = -1
    for cell, kind in enumerate(netlist.cells):
        site = sites.index(next(free[kind]))
        work["site"][cell], work["occupant"][site] = site, cell


@cache
def _device_tables(device: Device) -> dict[str, np.ndarray]:
    links, sites = grid.links(device), _sites(device)
    leaving: dict[Site, list[int]] = {site: [] for site in sites}
    for number, link in enumerate(links):
        leaving[link.source].append(number)
    onward = np.full((MAX_LINKS + len(sites), 4), _NO_LINK)
    distance = np.full((len(sites), MAX_LINKS), UNREACHABLE)
    for number, link in enumerate(links):
        # A PE cannot send an input back out by the side that it came in.
        options = [other for other in leaving[link.target] if links[other].exit != link.entry]
        onward[number, : len(options)] = options
        distance[sites.index(link.target), number] = 0
    for number, site in enumerate(sites):
        onward[MAX_LINKS + number, : len(leaving[site])] = leaving[site]
    for _ in range(device.rows + device.columns + 2):
        known = distance[:, : len(links)]
        np.minimum(known, distance[:, onward[: len(links)]].min(axis=2) + 1, out=known)
    shortest = np.zeros((len(sites), anneal.MAX_SITES), int)
    shortest[:, : len(sites)] = distance[:, onward[MAX_LINKS:]].min(axis=2).T + 1

    nearby = []
    for peers in _sites_by_kind(device).values():
        for site in peers:
            ranked = sorted(
                peers, key=lambda p: abs(p.row - site.row) + abs(p.column - site.column)
            )
            closest = ranked[1 : _NEIGHBOURS + 1] or ranked
            nearby.append(np.resize([sites.index(peer) for peer in closest], CHOICES))
    return {
        "onward": onward,
        "distance": distance,
        "shortest": shortest,
        "nearby": np.array(nearby),
    }
