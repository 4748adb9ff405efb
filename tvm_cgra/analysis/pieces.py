"""What a function is cut into: products, elementwise maps, and the host's statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tvm import ir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.boxes import Axis
from tvm_cgra.analysis.terms import Term
from tvm_cgra.errors import Location
from tvm_cgra.ir.visit import dtype_of


@dataclass(frozen=True, eq=False)
class Miss:
    """A nest that looks like a product and stays as it was written."""

    location: Location | None
    reason: str


class Piece:
    def contents(self) -> list[Any]:
        """Every statement and expression of the piece."""
        raise NotImplementedError

    @cached_property
    def reads(self) -> effects.Buffers:
        return effects.reads(self.contents())

    @cached_property
    def writes(self) -> effects.Buffers:
        return effects.writes(self.contents())


@dataclass(frozen=True, eq=False)
class Host(Piece):
    stmt: tirx.Stmt
    misses: tuple[Miss, ...] = ()

    def contents(self) -> list[Any]:
        return [self.stmt]


@dataclass(frozen=True, eq=False)
class Elementwise(Piece):
    """One store to each element of a box, in any order."""

    axes: tuple[Axis, ...]
    store: tirx.BufferStore

    def contents(self) -> list[Any]:
        return [self.store, *(axis.extent.expr() for axis in self.axes)]


@dataclass(frozen=True, eq=False)
class Product(Piece):
    """`output = init`, if there is one, and then `output += scale * a * b`."""

    axes: tuple[Axis, ...]
    """The batch axes, then the row, the column and the depth."""
    output: ir.TensorLoad
    scale: Term
    a: ir.Expr
    b: ir.Expr
    span: Any
    init: ir.Expr | None = None

    def store(self, value: ir.Expr) -> tirx.BufferStore:
        return tirx.BufferStore(self.output.source, value, self.output.indices, self.span)

    def update(self) -> tirx.BufferStore:
        term = self.scale.times(Term((self.a, self.b))).expr(dtype_of(self.output))
        return self.store(tirx.Add(self.output, term))

    def contents(self) -> list[Any]:
        init = [] if self.init is None else [self.init]
        return [*init, self.update(), *(axis.extent.expr() for axis in self.axes)]


@dataclass(frozen=True, eq=False)
class Control(Piece):
    """A loop or branch of the host, whose bodies are replaced by pieces."""

    stmt: tirx.Stmt
    bodies: tuple[tuple[Piece, ...], ...]

    def contents(self) -> list[Any]:
        inner = [x for body in self.bodies for piece in body for x in piece.contents()]
        return effects.header_of(self.stmt) + inner


@dataclass(frozen=True, eq=False)
class Versioned(Piece):
    """Pieces that stand for `source` where all the conditions hold."""

    conditions: tuple[ir.Expr, ...]
    pieces: tuple[Piece, ...]
    source: tirx.Stmt

    def contents(self) -> list[Any]:
        inner = [x for piece in self.pieces for x in piece.contents()]
        return [*self.conditions, *inner, self.source]


def leaves(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """The products, maps and host statements among and inside `pieces`, in order."""
    for piece in pieces:
        match piece:
            case Control():
                yield from leaves([inner for body in piece.bodies for inner in body])
            case Versioned():
                yield from leaves(piece.pieces)
            case _:
                yield piece


def holds(pieces: Sequence[Piece], kind: type[Piece] | tuple[type[Piece], ...]) -> bool:
    return any(isinstance(leaf, kind) for leaf in leaves(pieces))
