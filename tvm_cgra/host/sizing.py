"""Searching for values of the steering inputs that keep a function in bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import cycle

from tvm import tirx

from tvm_cgra.host.accesses import Subscript, subscripts_of
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.reference import InputFault
from tvm_cgra.host.scalars import type_of
from tvm_cgra.host.steering import Role, Steering, is_one_element
from tvm_cgra.ir.visit import is_buffer

Values = dict[tirx.Var, int]
"""For a buffer, the greatest value of its elements."""

_MOST_WORK = 3_000_000
"""Stores in one case, where the sizes decide it."""
_LARGEST_EXTENT = 1 << 22
_GROWTH_ROUNDS = 3
_SPARE = (Role.OFFSET, Role.STRIDE)
_SMALL = 8
"""Sizes shrink to this before offsets and padding are given up."""


def element_range(greatest: int, buffer: tirx.Var) -> tuple[int, int]:
    """The values given to a steering buffer: varied, but not so low that loops are empty."""
    return greatest if is_one_element(buffer) else (greatest + 1) // 2, greatest


def ranges_for(values: Values) -> Ranges:
    ranges = Ranges()
    for var, value in values.items():
        if not type_of(var).is_float:
            ranges.assume(var, element_range(value, var) if is_buffer(var) else (value, value))
    return ranges


def reaches(body: tirx.Stmt, values: Values) -> Iterator[tuple[Subscript, int]]:
    """Each subscript that may be used, with a bound on its greatest value."""
    ranges = ranges_for(values)
    for stmt, runs in ranges.walk(body):
        if runs:
            yield from ((found, ranges.of(found.index)[1]) for found in subscripts_of(stmt))


class Proposal:
    """Values for the steering inputs, which give way where the reference finds a fault."""

    def __init__(
        self,
        body: tirx.Stmt,
        steering: Steering,
        sizes: Sequence[int],
        spare: Sequence[int],
        ceilings: Values,
    ) -> None:
        """Sizes come in turn from `sizes`; offsets, and the room after a row, from `spare`."""
        self._body, self._steering = body, steering
        self._has_shrunk: set[tirx.Var] = set()
        next_size, next_spare = cycle(sizes), cycle(spare)
        self._chosen = {
            var: min(next(next_size), ceilings.get(var, _LARGEST_EXTENT))
            if role is Role.SIZE
            else next(next_spare)
            for var, role in steering.roles.items()
        }
        if not ceilings:
            # Cycles are reported for the first case, so its arrays have no unused columns.
            self._chosen.update(dict.fromkeys(self._with(Role.EXTENT, self._chosen), 0))
        self._limit_work()

    def values(self) -> Values:
        """The chosen values, with strides past their rows and dimensions past their subscripts."""
        values = dict(self._chosen)
        self._widen_strides(values)
        for _ in range(_GROWTH_ROUNDS):
            if not self._grow_dimensions(values):
                break
            self._widen_strides(values)
        return {var: _clamp(var, value) for var, value in values.items()}

    def avoid(self, fault: InputFault, tried: Values) -> bool:
        """Change what led to `fault`, and say whether anything could be changed."""
        site = fault.subscript
        if site is None:
            return False
        culprits = self._steering.inputs_behind(site.index)
        bounding = set(self._steering.inputs_behind(site.extent))
        is_growable = self._can_grow(site) and site.extent not in set(culprits)
        if is_growable and 0 <= fault.index < _LARGEST_EXTENT:
            self._chosen[site.extent] = 2 * fault.index + 1
            return True
        culprits = [var for var in culprits if var not in bounding]
        sizes = [var for var in self._with(Role.SIZE, culprits) if tried[var] > 0]
        spare = [
            var for var in culprits if self._steering.roles.get(var) in _SPARE and self._chosen[var]
        ]
        if spare and (fault.index < 0 or all(tried[var] <= _SMALL for var in sizes)):
            self._chosen.update({var: self._chosen[var] // 2 for var in spare})
            return True
        if not sizes:
            return False
        # Shrinking them all would leave the smaller ones nothing to do.
        largest = max(sizes, key=tried.__getitem__)
        self._has_shrunk.add(largest)
        self._chosen[largest] = tried[largest] * 7 // 8
        return True

    def _with(self, role: Role, candidates: Sequence[tirx.Var] | Values) -> list[tirx.Var]:
        return [var for var in candidates if self._steering.roles.get(var) is role]

    def _limit_work(self) -> None:
        sizes = self._with(Role.SIZE, self._chosen)
        work = ranges_for(self._chosen).work(self._body)
        while work > _MOST_WORK:
            smaller = {**self._chosen, **{var: -(-self._chosen[var] * 7 // 8) for var in sizes}}
            less = ranges_for(smaller).work(self._body)
            if less > work * 0.9:
                return
            self._chosen, work = smaller, less

    def _widen_strides(self, values: Values) -> None:
        """Make each stride step over the rest of its subscripts, the last argument first."""
        unset = dict.fromkeys(self._with(Role.STRIDE, values), 0)
        values.update(unset)
        while unset:
            rows: Values = {}
            for subscript, greatest in reaches(self._body, values):
                strides = [v for v in self._steering.inputs_behind(subscript.index) if v in unset]
                if strides and greatest < _LARGEST_EXTENT:
                    rows[strides[-1]] = max(rows.get(strides[-1], 0), greatest)
            for stride, greatest in (rows or dict(unset)).items():
                values[stride] = greatest + 1 + self._chosen[stride]
                del unset[stride]

    def _can_grow(self, subscript: Subscript) -> bool:
        return (
            subscript.extent in self._steering.dimensions
            and subscript.extent not in self._has_shrunk
        )

    def _grow_dimensions(self, values: Values) -> bool:
        """Say whether a dimension that steers has grown, and so may have moved subscripts."""
        needed: Values = {}
        if self._steering.dimensions:
            for subscript, greatest in reaches(self._body, values):
                if self._can_grow(subscript) and greatest < _LARGEST_EXTENT:
                    needed[subscript.extent] = max(needed.get(subscript.extent, 0), greatest + 1)
        grown = {
            var: needed[var] for var in self._with(Role.SIZE, needed) if needed[var] > values[var]
        }
        values.update(grown)
        values.update(
            {var: needed[var] + self._chosen[var] for var in self._with(Role.EXTENT, needed)}
        )
        return bool(grown)


def _clamp(var: tirx.Var, value: int) -> int:
    kind = type_of(var)
    if kind.name == "bool":
        return value % 2
    return value if kind.is_float else min(value, kind.limits[1])
