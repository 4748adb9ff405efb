"""Simulated annealing over placements and routes together, as a TIR kernel.

A move swaps two cells, or picks a few wires, and routes the wires concerned again by a noisy
greedy walk. The cost counts links claimed twice, skew between paths that meet, and route length.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from tvm import tirx

from tvm_cgra.fabric.native import Expr, Kernel, Record, any_of, cast, choose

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
            (["cells", "wires", "loops", "dense_loops"], ()),
            (["source", "sink", "last_mark", "first_sibling", "end_sibling"], (MAX_WIRES,)),
            (["direction"], (MAX_WIRES, MAX_WIRES)),
            # The annealing schedule.
            (
                ["moves", "hot", "cold", "clash_cost", "skew_cost", "length_cost", "seed", "tune"],
                (),
            ),
            (["tolerance"], (QUANTILES,)),
            (["detours"], (CHOICES,)),
            # The current mapping, the one before the move, and the best legal one.
            (["site", "best_site", "occupant"], (MAX_SITES,)),
            (["route", "old_route", "best_route"], (MAX_WIRES, MAX_ROUTE)),
            (["length", "old_length", "best_length", "imbalance", "lifted"], (MAX_WIRES,)),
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
            cooled = cast("int64", work.hot - work.cold) * move
            temperature = work.hot - cast("int32", tirx.truncdiv(cooled, cast("int64", work.moves)))
            self.try_move(move == 0, kernel.let(temperature))
        return kernel.compile(work.best_score)

    def random(self, bound: Expr) -> Expr:
        """A number below `bound`, from a linear congruential generator."""
        self.generator.value = self.generator.value * 1_664_525 + 1_013_904_223 & tirx.IntImm(
            "int64", 0xFFFF_FFFF
        )
        return self.kernel.let(cast("int32", self.generator.value * bound >> 32))

    def try_move(self, first: Expr, temperature: Expr) -> None:
        """The first move routes every wire, and is always kept."""
        kernel, work = self.kernel, self.work
        here = kernel.let(work.site[self.random(work.cells)])
        there = kernel.let(
            choose(self.random(16) < work.tune, work.nearby[here, self.random(CHOICES)], here)
        )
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
            self.copy_route(wire, "", "old_")

        # The second round, if there is one, undoes the first.
        rounds = kernel.variable(1)
        undoing = kernel.variable(0)
        with kernel.repeat_while(undoing.value < rounds.value):
            self.swap(here, there)
            with kernel.loop(self.lifted.value) as position:
                wire = kernel.let(work.lifted[position])
                self.claim(wire, -1)
                work.length[wire] = 0
            with kernel.loop(self.lifted.value) as position:
                wire = kernel.let(work.lifted[position])
                with kernel.when(undoing.value == 0):
                    self.walk(wire)
                with kernel.otherwise():
                    self.copy_route(wire, "old_", "")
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

    def copy_route(self, wire: Expr, source: str, target: str) -> None:
        field = self.work.__getattr__
        length = self.kernel.let(field(source + "length")[wire])
        field(target + "length")[wire] = length
        with self.kernel.loop(length) as step:
            field(target + "route")[wire, step] = field(source + "route")[wire, step]

    def shared(self, wire: Expr, step: Expr, link: Expr) -> Expr:
        """Whether another wire of the same stream has `link` at the same step: they fork later."""
        kernel, work = self.kernel, self.work
        found = kernel.variable(0)
        with kernel.loop(work.end_sibling[wire], work.first_sibling[wire]) as other:
            same = (work.route[other, step] == link) & (step < work.length[other]) & (other != wire)
            found.value |= cast("int32", same)
        return found.value

    def claim(self, wire: Expr, sign: int) -> None:
        """Add a wire's route to the costs, or take it out."""
        kernel, work = self.kernel, self.work
        length = kernel.let(work.length[wire])
        work.total_length += sign * length
        with kernel.loop(work.loops) as loop:
            work.imbalance[loop] += sign * length * work.direction[wire, loop]
        with kernel.loop(length) as step:
            marked = kernel.let(work.route[wire, step])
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
                    taken = choose(work.users[link] > 0, 9, 2)
                    price = choose(self.shared(wire, step.value, link) != 0, 0, taken)
                    score = price + distance + (noise >> 3 * option & 7)
                    best.value = tirx.min(best.value, score * EXCLUSIVE + link)
            at.value = best.value & EXCLUSIVE - 1
            left.value = work.distance[goal, at.value]
            work.route[wire, step.value] = at.value
            step.value += 1
        work.route[wire, step.value - 1] |= work.last_mark[wire]
        work.length[wire] = step.value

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
                self.copy_route(wire, "", "best_")
        cost = kernel.let(
            work.clashes * work.clash_cost
            + skew.value * work.skew_cost
            + lengths * work.length_cost
        )
        allowance = temperature * work.tolerance[self.random(QUANTILES)] >> 8
        kept = kernel.let(any_of(first, cost <= work.cost + allowance))
        work.cost = choose(kept, cost, work.cost)
        return cast("int32", kept)
