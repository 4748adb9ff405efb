"""Simulated annealing over placements and routes together, as a TIR kernel.

A move swaps two cells, or picks a few wires, and routes the wires concerned again by a noisy
greedy walk. The cost counts links claimed twice, skew between paths that meet, and route length.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from tvm import tirx

from tvm_cgra.fabric.native import Expr, Kernel, Record, any_of, as_expr, cast, choose

MAX_SITES = 16 * 18
MAX_LINKS = 4 * MAX_SITES
MAX_WIRES = 3 * MAX_SITES
MAX_ROUTE = 48
CHOICES = 16
"""Entries in each of the tables that moves are drawn from."""
QUANTILES = 256
UNREACHABLE = 1000
EXCLUSIVE = 1 << 12
"""Marks a step of a route that no other wire may share."""
SKEWED = 1 << 16
"""What each two cycles of skew add to the score of a legal mapping."""
_CURRENT, _BEFORE, BEST = range(3)
"""The copies of the routes: now, before the move, and in the best legal mapping."""

# Costs and temperatures, in one unit.
_LINK_COST = 10
_CLASH_COST = 140
_HOT, _COLD = 55, 8
_SWAPS_PERCENT = 70
# What a walk pays for a link: one that its stream has already, a free one, another stream's.
_OWN_PRICE, _FREE_PRICE, _TAKEN_PRICE = 0, 2, 9

WORKSPACE = np.dtype(
    [
        (name, "i4", shape)
        for names, shape in [
            # The device. Row MAX_LINKS + s of `onward` lists the links that leave site s.
            (["onward"], (MAX_LINKS + MAX_SITES, 4)),
            (["distance"], (MAX_SITES, MAX_LINKS)),
            (["shortest"], (MAX_SITES, MAX_SITES)),
            (["nearby"], (MAX_SITES, CHOICES)),
            # The netlist.
            (["cells", "wires", "loops", "dense_loops", "fixed_sites"], ()),
            (["source", "sink", "last_mark", "first_sibling", "end_sibling"], (MAX_WIRES,)),
            (["direction"], (MAX_WIRES, MAX_WIRES)),
            # The annealing schedule.
            (["moves", "skew_cost", "seed"], ()),
            (["tolerance"], (QUANTILES,)),
            (["detours"], (CHOICES,)),
            # The mapping.
            (["site", "best_site", "occupant"], (MAX_SITES,)),
            (["route"], (3, MAX_WIRES, MAX_ROUTE)),
            (["length"], (3, MAX_WIRES)),
            (["imbalance", "lifted"], (MAX_WIRES,)),
            (["users"], (MAX_LINKS,)),
            (["clashes", "total_length", "cost", "best_score"], ()),
        ]
        for name in names
    ]
)


@cache
def compile_annealer() -> Any:
    """`anneal(workspace) -> best score`: one cooling, from wherever the last one ended."""
    return _Annealer().compile()


class _Annealer:
    def __init__(self) -> None:
        self.kernel = Kernel("anneal")
        self.work = Record(self.kernel, "workspace", WORKSPACE)
        self.generator = self.kernel.variable(cast("int64", self.work.seed))
        self.lifted = self.kernel.variable(0)

    def compile(self) -> Any:
        kernel, work = self.kernel, self.work
        with kernel.loop(work.moves) as move:
            cooled = cast("int64", move) * (_HOT - _COLD)
            temperature = _HOT - cast("int32", tirx.truncdiv(cooled, cast("int64", work.moves)))
            self.try_move(move == 0, kernel.let(temperature))
        return kernel.compile(work.best_score)

    def random(self, bound: Expr) -> Expr:
        """A number below `bound`, from a linear congruential generator."""
        advanced = self.generator.value * 1_664_525 + 1_013_904_223
        self.generator.value = advanced & as_expr(0xFFFF_FFFF, "int64")
        return self.kernel.let(cast("int32", self.generator.value * bound >> 32))

    def try_move(self, first: Expr, temperature: Expr) -> None:
        """The first move routes every wire, and is always kept."""
        kernel, work = self.kernel, self.work
        here = kernel.let(work.site[self.random(work.cells)])
        swaps = tirx.all(self.random(100) < _SWAPS_PERCENT, here >= work.fixed_sites)
        there = kernel.let(choose(swaps, work.nearby[here, self.random(CHOICES)], here))
        moved = [kernel.let(work.occupant[site]) for site in (here, there)]
        extra = self.random(work.wires)
        self.lifted.value = 0
        with kernel.loop(work.wires) as wire:
            touched = [end[wire] == cell for end in (work.source, work.sink) for cell in moved]
            work.lifted[self.lifted.value] = wire
            self.lifted.value += cast("int32", any_of(first, wire == extra, *touched))
        with kernel.loop(self.lifted.value) as position:
            other = self.random(position + 1)
            wire = kernel.let(work.lifted[position])
            work.lifted[position] = work.lifted[other]
            work.lifted[other] = wire
            self.copy_route(wire, _CURRENT, _BEFORE)

        # The second round, if there is one, undoes the first.
        rounds = kernel.variable(1)
        undoing = kernel.variable(0)
        with kernel.repeat_while(undoing.value < rounds.value):
            self.swap(here, there)
            with kernel.loop(self.lifted.value) as position:
                wire = kernel.let(work.lifted[position])
                self.claim(wire, -1)
                work.length[_CURRENT, wire] = 0
            with kernel.loop(self.lifted.value) as position:
                wire = kernel.let(work.lifted[position])
                with kernel.when(undoing.value == 0):
                    self.walk(wire)
                with kernel.otherwise():
                    self.copy_route(wire, _BEFORE, _CURRENT)
                self.claim(wire, 1)
            with kernel.when(undoing.value == 0):
                rounds.value += cast("int32", self.judge(first, temperature) == 0)
            undoing.value += 1

    def swap(self, here: Expr, there: Expr) -> None:
        kernel, work = self.kernel, self.work
        cells = [kernel.let(work.occupant[site]) for site in (there, here)]
        for site, cell in zip((here, there), cells, strict=True):
            work.occupant[site] = cell
            with kernel.when(cell >= 0):
                work.site[cell] = site

    def copy_route(self, wire: Expr, source: int, target: int) -> None:
        work = self.work
        length = self.kernel.let(work.length[source, wire])
        work.length[target, wire] = length
        with self.kernel.loop(length) as step:
            work.route[target, wire, step] = work.route[source, wire, step]

    def shared(self, wire: Expr, step: Expr, link: Expr) -> Expr:
        """Whether another wire of the same stream has `link` at the same step: they fork later."""
        kernel, work = self.kernel, self.work
        found = kernel.variable(0)
        with kernel.loop(work.end_sibling[wire], work.first_sibling[wire]) as other:
            same = (
                (work.route[_CURRENT, other, step] == link)
                & (step < work.length[_CURRENT, other])
                & (other != wire)
            )
            found.value |= cast("int32", same)
        return found.value

    def claim(self, wire: Expr, sign: int) -> None:
        """Add a wire's route to the costs, or take it out."""
        kernel, work = self.kernel, self.work
        length = kernel.let(work.length[_CURRENT, wire])
        work.total_length += sign * length
        with kernel.loop(work.loops) as loop:
            work.imbalance[loop] += sign * length * work.direction[wire, loop]
        with kernel.loop(length) as step:
            marked = kernel.let(work.route[_CURRENT, wire, step])
            link = marked & EXCLUSIVE - 1
            change = kernel.let(sign * (1 - self.shared(wire, step, marked)))
            before = kernel.let(work.users[link])
            work.users[link] = before + change
            work.clashes += tirx.max(before + change, 1) - tirx.max(before, 1)

    def walk(self, wire: Expr) -> None:
        """Route a wire towards its sink, preferring links that are free or already its stream's."""
        kernel, work = self.kernel, self.work
        start, goal = (kernel.let(work.site[end[wire]]) for end in (work.source, work.sink))
        limit = kernel.let(work.shortest[start, goal] + work.detours[self.random(CHOICES)])
        at, step, left = kernel.variable(MAX_LINKS + start), kernel.variable(0), kernel.variable(1)
        with kernel.repeat_while(left.value > 0):
            best = kernel.variable(UNREACHABLE * EXCLUSIVE)
            noise = self.random(1 << 12)
            with kernel.loop(4) as option:
                link = kernel.let(work.onward[at.value, option])
                distance = kernel.let(work.distance[goal, link])
                with kernel.when(step.value + distance < limit):
                    taken = choose(work.users[link] > 0, _TAKEN_PRICE, _FREE_PRICE)
                    price = choose(self.shared(wire, step.value, link) != 0, _OWN_PRICE, taken)
                    score = price + distance + (noise >> 3 * option & 7)
                    best.value = tirx.min(best.value, score * EXCLUSIVE + link)
            at.value = best.value & EXCLUSIVE - 1
            left.value = work.distance[goal, at.value]
            work.route[_CURRENT, wire, step.value] = at.value
            step.value += 1
        work.route[_CURRENT, wire, step.value - 1] |= work.last_mark[wire]
        work.length[_CURRENT, wire] = step.value

    def judge(self, first: Expr, temperature: Expr) -> Expr:
        """Whether the move is kept. Also remembers the best legal mapping."""
        kernel, work = self.kernel, self.work
        skew, sparse_skew = kernel.variable(0), kernel.variable(0)
        with kernel.loop(work.loops) as loop:
            # Every route between two sites has the same parity, so an odd cycle cannot be removed.
            amount = kernel.let(tirx.max(work.imbalance[loop], 0 - work.imbalance[loop]) >> 1)
            skew.value += choose(loop < work.dense_loops, amount, 0)
            sparse_skew.value += choose(loop < work.dense_loops, 0, amount)
        lengths = kernel.let(work.total_length + sparse_skew.value)
        score = kernel.let(skew.value * SKEWED + lengths)
        with kernel.when(work.clashes == 0, score < work.best_score):
            work.best_score = score
            with kernel.loop(work.cells) as cell:
                work.best_site[cell] = work.site[cell]
            with kernel.loop(work.wires) as wire:
                self.copy_route(wire, _CURRENT, BEST)
        cost = kernel.let(
            work.clashes * _CLASH_COST + skew.value * work.skew_cost + lengths * _LINK_COST
        )
        allowance = temperature * work.tolerance[self.random(QUANTILES)] >> 8
        kept = kernel.let(any_of(first, cost <= work.cost + allowance))
        work.cost = choose(kept, cost, work.cost)
        return cast("int32", kept)
