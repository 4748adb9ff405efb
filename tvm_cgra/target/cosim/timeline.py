"""A program as its statements, with the host's cycles and RAM accesses between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.ir.visit import constant_of, location_of


@dataclass(frozen=True)
class Work:
    cycles: float


@dataclass(frozen=True)
class Touch:
    """The host reads or writes an element in RAM. Its cycle is in the next `Work`."""

    element: ir.TensorLoad


@dataclass(frozen=True)
class Plain:
    """A statement that holds no other. Its register accesses are in the next `Work`."""

    stmt: tirx.Stmt


@dataclass(frozen=True)
class Loop:
    loop: tirx.For
    body: Timeline


@dataclass(frozen=True)
class Repeat:
    loop: tirx.While
    body: Timeline


@dataclass(frozen=True)
class Branch:
    condition: ir.Expr
    then: Timeline
    otherwise: Timeline


Event = Work | Touch | Plain | Loop | Repeat | Branch
Timeline = Sequence[Event]


def trips_of(loop: tirx.For) -> ir.Expr:
    """How often a loop's body runs."""
    extent = tirx.max(loop.extent, 0)
    return extent if loop.step is None else tirx.truncdiv(extent + loop.step - 1, loop.step)


def expected_cycles(timeline: Timeline) -> float:
    """The cycles of loops with constant extents, if branches go either way as often."""
    total = 0.0
    for event in timeline:
        match event:
            case Work(cycles):
                total += cycles
            case Loop(loop, body):
                if (trips := constant_of(trips_of(loop))) is None:
                    message = f"cycles can only be estimated for a constant extent: {loop.extent}"
                    raise CgraError(message, location_of(loop))
                total += trips * expected_cycles(body)
            case Branch(_, then, otherwise):
                total += (expected_cycles(then) + expected_cycles(otherwise)) / 2
            case Repeat(loop):
                raise CgraError(f"the cycles of a loop on {loop.condition} cannot be estimated")
    return total
