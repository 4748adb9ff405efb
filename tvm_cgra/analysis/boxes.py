"""Proving that some statements together sweep a box, each point once.

The loops that did the sweeping no longer matter then: tiled, unrolled, skewed or reversed, they
can be replaced by one loop for each side of the box.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from math import gcd

import numpy as np
from tvm import ir, tirx

from tvm_cgra.analysis.nest import Nest, Statement
from tvm_cgra.analysis.polynomial import Atom, Polynomial, subscripts
from tvm_cgra.analysis.sets import Map, NotAffine, Set, Space, Value, choice_of, isl, union
from tvm_cgra.ir.visit import find_all

Vector = tuple[Polynomial, ...]
"""A value for every subscript of a statement's accesses."""

TRIANGULAR = "its bounds are triangular, or it skips some elements"


class Unproven(Exception):
    """Why some statements are left as they are."""


@dataclass(frozen=True, eq=False)
class Axis:
    var: tirx.Var
    extent: Polynomial
    step: Vector = ()
    """What one step along the axis adds to each subscript."""


@dataclass(frozen=True, eq=False)
class Member:
    """A statement with its accesses: the output, then the loads in groups."""

    statement: Statement
    groups: tuple[tuple[ir.TensorLoad, ...], ...]

    @property
    def place(self) -> Vector:
        return tuple(x for group in self.groups for load in group for x in subscripts(load))


@dataclass(frozen=True, eq=False)
class Box:
    axes: tuple[Axis, ...]
    origin: Vector
    guard: ir.Expr | None
    """A condition on the sizes, outside which the statements do not run."""
    points: Map
    """From the statements' times to the box, before it is moved to start at 0."""

    def loads(self, like: Member) -> list[ir.TensorLoad]:
        """The member's accesses in terms of the axes."""
        place = self.origin
        for axis in self.axes:
            place = _moved(place, axis.step, Polynomial.of(axis.var))
        exprs = (subscript.expr() for subscript in place)
        loads = (load for group in like.groups for load in group)
        return [tirx.BufferLoad(x.source, [next(exprs) for _ in x.indices]) for x in loads]


def moved_groups(step: Vector, member: Member) -> tuple[bool, ...]:
    """For each group of the member's accesses, whether `step` moves it."""
    parts = iter(step)
    groups = [[next(parts) for x in group for _ in x.indices] for group in member.groups]
    return tuple(map(any, groups))


def find_box(nest: Nest, members: Sequence[Member]) -> Box:
    """The box that `members` sweep, or Unproven."""
    forms = [_steps_and_offset(nest, member.place) for member in members]
    origin = forms[0][1]
    offsets = [_moved(offset, origin, Polynomial.of(-1)) for _, offset in forms]
    steps = list(dict.fromkeys(step for by_atom, _ in forms for step in by_atom.values()))
    failures = []
    for basis in _bases(steps, offsets, members[0]):
        try:
            maps = [
                _points(nest, member.statement, by_atom, offset, basis)
                for member, (by_atom, _), offset in zip(members, forms, offsets, strict=True)
            ]
            return _box(nest, members, union(maps), basis, origin)
        except Unproven as failure:
            failures.append(failure)
    raise failures[0]


def _steps_and_offset(nest: Nest, place: Vector) -> tuple[dict[Atom, Vector], Vector]:
    varies = nest.space.varies
    if any(sum(map(varies, monomial)) > 1 for subscript in place for monomial, _ in subscript):
        raise Unproven("its subscripts are not affine")
    steps = {}
    for atom in dict.fromkeys(atom for subscript in place for atom in subscript.atoms):
        if varies(atom):
            steps[atom], place = zip(*(x.divide((atom,)) for x in place), strict=True)
    return steps, place


def _bases(steps: list[Vector], offsets: list[Vector], like: Member) -> Iterator[list[Vector]]:
    """Guesses at the box's axes. The caller proves them, so they need only be likely."""

    def moved(step: Vector) -> int:
        return sum(moved_groups(step, like))

    # Unrolled copies lie whole steps apart; a step that moves less is likelier an axis.
    unrolled = sorted(filter(any, offsets), key=lambda step: (moved(step), _weight(step)))
    plain = sorted(steps, key=lambda step: (moved(step), _weight(step)))
    tried = []
    for basis in (
        _extended(_merged(plain), unrolled),
        _extended([], plain + unrolled),
        _extended([_oriented(step) for step in plain], unrolled),
    ):
        if basis not in tried:
            tried.append(basis)
            yield basis


def _weight(step: Vector) -> tuple[int, int]:
    entries = _entries(step).values()
    return len(entries), sum(map(abs, entries))


def _entries(step: Vector) -> dict[object, int]:
    return {(n, monomial): value for n, part in enumerate(step) for monomial, value in part}


def _oriented(step: Vector) -> Vector:
    return step if next(iter(_entries(step).values())) > 0 else tuple(x * -1 for x in step)


def _merged(steps: Sequence[Vector]) -> list[Vector]:
    """`steps`, with those that are parallel replaced by their greatest common divisor."""
    lengths: dict[Vector, int] = {}
    for step in steps:
        length = gcd(*_entries(step).values())
        unit = _oriented(tuple(Polynomial((m, c // length) for m, c in part) for part in step))
        lengths[unit] = gcd(lengths.get(unit, 0), length)
    return [tuple(part * length for part in unit) for unit, length in lengths.items()]


def _extended(basis: list[Vector], steps: Sequence[Vector]) -> list[Vector]:
    for step in steps:
        if coordinates(step, basis) is None:
            finer = _merged([*basis, step])
            basis = finer if len(finer) >= len(basis) else [*basis, _oriented(step)]
    return basis


def _moved(place: Vector, step: Vector, count: Polynomial) -> Vector:
    return tuple(start + part * count for start, part in zip(place, step, strict=True))


def coordinates(target: Vector, basis: Sequence[Vector]) -> list[Polynomial] | None:
    """Affine multiples of the basis's steps that add up to `target`."""
    wanted = _entries(target)
    if not wanted:
        return [Polynomial() for _ in basis]
    for n in sorted(range(len(basis)), key=lambda n: _weight(basis[n]), reverse=True):
        key, size = next(iter(_entries(basis[n]).items()))
        count = Polynomial.of(wanted.get(key, 0) // size)
        if tuple(part * count for part in basis[n]) == target:
            return [count if other == n else Polynomial() for other in range(len(basis))]
    atoms = dict.fromkeys(atom for part in target for atom in part.atoms)
    units = [Polynomial.of(1), *(Polynomial([((atom,), 1)]) for atom in atoms)]
    columns = [_entries(tuple(x * unit for x in step)) for step in basis for unit in units]
    keys = list(dict.fromkeys(key for column in (wanted, *columns) for key in column))
    matrix = np.array([[column.get(key, 0) for column in columns] for key in keys], float)
    guess = np.linalg.lstsq(matrix, np.array([wanted.get(key, 0) for key in keys], float))[0]
    counts = [
        sum((unit * round(x) for unit, x in zip(units, row, strict=True)), Polynomial())
        for row in guess.reshape(len(basis), len(units)).tolist()
    ]
    for step, count in zip(basis, counts, strict=True):
        target = _moved(target, step, count * -1)
    return None if any(target) else counts


def _points(
    nest: Nest, statement: Statement, steps: dict[Atom, Vector], offset: Vector, basis: list[Vector]
) -> Map:
    point = coordinates(offset, basis)
    for atom, step in steps.items():
        counts = coordinates(step, basis)
        if point is None or counts is None:
            raise Unproven("its subscripts do not step evenly")
        point = list(_moved(tuple(point), tuple(counts), Polynomial([((atom,), 1)])))
    if point is None:
        raise Unproven("its subscripts do not step evenly")
    try:
        values = [nest.space.value(coordinate, statement.loops) for coordinate in point]
    except NotAffine:
        raise Unproven("its subscripts are not affine") from None
    return nest.space.relation(statement.times, values)


def _box(
    nest: Nest, members: Sequence[Member], points: Map, basis: list[Vector], origin: Vector
) -> Box:
    space, defined = nest.space, _defined(nest, members)
    points = points.intersect_params(defined)
    swept = points.range().coalesce()
    if swept.is_empty():
        raise Unproven("it never runs")
    sizes, box, axes = swept.params(), space.parse_set("{ [] }"), []
    for n, step in enumerate(basis):
        low, high = (_formula(space, bound) for bound in (swept.dim_min(n), swept.dim_max(n)))
        box = box.flat_product(_interval(space, low, high))
        origin = _moved(origin, step, low)
        axes.append(Axis(tirx.Var(f"i{n}", "int32"), high - low + Polynomial.of(1), step))
    if not box.intersect_params(sizes).is_equal(swept):
        raise Unproven(TRIANGULAR)
    if not points.is_injective():
        raise Unproven("it repeats the same terms")
    exact = box.params().intersect(defined).is_subset(sizes)
    guard = None if exact else space.expr(sizes.coalesce(), space.universe.params())
    return Box(tuple(axes), origin, guard, points)


def _defined(nest: Nest, members: Sequence[Member]) -> Set:
    """The sizes at which no subscript is negative. At the others the source means nothing."""
    space, defined = nest.space, nest.assumed
    for member in members:
        times = member.statement.times
        conditional = any(map(choice_of, find_all(member.statement.stmt, (tirx.Select, ir.Call))))
        if conditional or not times.dim(isl().dim_type.param):
            continue
        for subscript in dict.fromkeys(member.place):
            with suppress(NotAffine):
                negative = space.value(subscript, member.statement.loops).lt_set(space.number(0))
                defined = defined.subtract(times.intersect(negative).params())
    return defined.coalesce()


def _formula(space: Space, bound: Value) -> Polynomial:
    """A bound that isl gives in pieces, by one piece's formula if that holds throughout."""
    bound = bound.coalesce()
    pieces = [isl().PwAff.from_aff(formula) for _, formula in bound.get_pieces()]
    if len(pieces) > 1:  # One for even and one for odd sizes, say, may be the same line.
        line = isl().Set.from_basic_set(isl().Set.from_pw_aff(bound).affine_hull())
        if line.is_singleton():
            pieces += [isl().PwAff.from_aff(x) for _, x in line.dim_max(0).get_pieces()]
    pieces.sort(key=lambda formula: len(str(formula)))
    anywhere = space.universe.params()
    for formula in pieces:
        if formula.ne_set(bound).is_empty():
            return Polynomial.of(space.expr(formula, anywhere))
    for pick, node in ((isl().PwAff.min, tirx.Min), (isl().PwAff.max, tirx.Max)):
        if reduce(pick, pieces).ne_set(bound).is_empty():
            return Polynomial.of(reduce(node, (space.expr(piece, anywhere) for piece in pieces)))
    return Polynomial.of(space.expr(bound, bound.domain().params()))


def _interval(space: Space, low: Polynomial, high: Polynomial) -> Set:
    line = space.parse_set("{ [x] }")
    first, last = (
        space.relation(space.universe, [space.value(x, {})]).range() for x in (low, high)
    )
    return first.lex_le_set(line).range().intersect(last.lex_ge_set(line).range())
