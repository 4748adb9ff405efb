"""Random inputs that keep a function in bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.host.arguments import allocate, input_parameters
from tvm_cgra.host.blocks import lower_blocks
from tvm_cgra.host.elements import numpy_type
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.reference import InputFault, Reference
from tvm_cgra.host.scalars import ScalarType, type_of
from tvm_cgra.host.sizing import Proposal, Values, element_range, ranges_for, reaches
from tvm_cgra.host.steering import Role, Steering
from tvm_cgra.ir.signature import Parameter
from tvm_cgra.ir.visit import location_of

Case = dict[str, Any]

# Each plan is the sizes to give out in turn, then the offsets and paddings.
_FIRST_PLANS = [
    ((44, 37, 40, 31, 46, 27, 35, 29, 42, 25), (3, 1, 2)),
    ((32,), (1,)),
    ((32,), (0,)),
    ((64,), (64,)),
]
"""Tried until one is in bounds: a function may need equal sizes, or a large offset."""
_LATER_PLANS = [
    ((13, 18, 11, 16, 19, 14, 9), (2, 0, 1)),
    ((6, 5, 8, 7, 4), (0, 1, 3)),
    ((1, 2, 3), (1, 0)),
    ((3, 1, 0), (0,)),
]
_SHRINKAGES = (0.8, 0.62, 0.48, 0.36, 0.25, 0.12)
_REPAIRS_PER_INPUT = 40
_FULLY_RANDOM_ELEMENTS = 1 << 18
_MARGIN = 8
"""In larger arrays, the elements this far past the last subscript are still random."""
_MOST_RANDOM_BYTES = 1 << 30
"""Verification holds about five copies of what a function reaches."""


@room_for_nesting()
def sample_inputs(
    func: tirx.PrimFunc,
    seed: int = 0,
    reference: Reference | None = None,
    fits: Callable[[Case], bool] = lambda _: True,
) -> list[Case]:
    """Inputs for `func`: one case, or several if inputs steer its loops or subscripts.

    The first case is the largest. Integers cover their type, and floats are near 1 in magnitude.
    Passing the `reference` of `func` saves compiling it again. Sizes shrink until the first
    case `fits`, if any do.
    """
    sampler = _Sampler(func, seed)
    if not sampler.steering.roles:
        return [sampler.draw({})]
    reference = reference or Reference(func)
    found: list[tuple[Values, Case]] = []
    faults = []
    for sizes, spare in _FIRST_PLANS:
        try:
            largest = sampler.search(reference, sizes, spare, {})
        except InputFault as fault:
            faults.append(fault)
        else:
            options = chain([largest], sampler.smaller(reference, sizes, spare))
            found.append(next((option for option in options if fits(option[1])), largest))
            break
    else:
        raise CgraError(
            f"found no inputs to verify the function with; in one attempt, {faults[0].message}. "
            "If only certain sizes are valid, fix them with --bind",
            faults[0].location,
        )
    is_work_fixed = set(sampler.steering.roles.values()) == {Role.EXTENT}
    for sizes, spare in _LATER_PLANS[: 1 if is_work_fixed else None]:
        with suppress(InputFault):
            found.append(sampler.search(reference, sizes, spare, found[0][0]))
    distinct: dict[tuple[int, ...], Case] = {}
    for values, case in found:
        distinct.setdefault(tuple(values.values()), case)
    return list(distinct.values())


class _Sampler:
    def __init__(self, func: tirx.PrimFunc, seed: int) -> None:
        plain = lower_blocks(func)
        self.steering = Steering(plain)
        self._body = plain.body
        self._parameters = input_parameters(plain)
        self._rng = np.random.default_rng(seed)

    def search(
        self, reference: Reference, sizes: Sequence[int], spare: Sequence[int], ceilings: Values
    ) -> tuple[Values, Case]:
        """Inputs that the reference accepts, near those of a plan."""
        proposal = Proposal(self._body, self.steering, sizes, spare, ceilings)
        repairs = _REPAIRS_PER_INPUT * len(self.steering.roles)
        while True:
            values = proposal.values()
            case = self.draw(values)
            try:
                reference(case)
            except InputFault as fault:
                repairs -= 1
                if repairs < 0 or not proposal.avoid(fault, values):
                    raise
            else:
                return values, case

    def smaller(
        self, reference: Reference, sizes: Sequence[int], spare: Sequence[int]
    ) -> Iterator[tuple[Values, Case]]:
        """Ever smaller cases of a plan."""
        if Role.SIZE not in self.steering.roles.values():
            return
        for factor in _SHRINKAGES:
            with suppress(InputFault):
                yield self.search(reference, [round(size * factor) for size in sizes], spare, {})

    def draw(self, values: Values) -> Case:
        ranges = ranges_for(values)
        shapes = {p.var: [max(0, ranges.value(n) or 0) for n in p.shape] for p in self._parameters}
        used = {
            var: [0] * len(shape)
            for var, shape in shapes.items()
            if math.prod(shape) > _FULLY_RANDOM_ELEMENTS
        }
        if used:
            for subscript, greatest in reaches(self._body, values):
                if box := used.get(subscript.buffer):
                    box[subscript.dimension] = max(box[subscript.dimension], greatest + 1)
        used = shapes | {var: list(map(min, box, shapes[var])) for var, box in used.items()}
        _check_size(used)
        return {
            p.key: self._array(p, shapes[p.var], used[p.var], values)
            if p.is_buffer
            else self._scalar(type_of(p.var), values.get(p.var))
            for p in self._parameters
        }

    def _array(
        self, parameter: Parameter, shape: list[int], used: list[int], values: Values
    ) -> np.ndarray:
        kind, buffer = type_of(parameter.var), parameter.var
        array = allocate(parameter.key, math.prod(shape), numpy_type(kind)).reshape(shape)
        corner: Any = (*(slice(count + _MARGIN) for count in used), ...)
        filled = array[corner]
        if buffer in values:
            least, greatest = element_range(values[buffer], buffer)
            filled[...] = self._rng.integers(least, greatest, filled.shape, endpoint=True)
        elif filled.size == 1:
            filled[...] = self._scalar(kind, None)
        elif kind.is_float:
            # Magnitudes from 1/2 to 1: every term of a sum matters, and none divides by zero.
            uniform = self._rng.uniform(-0.5, 0.5, filled.shape)
            filled[...] = uniform + np.copysign(0.5, uniform)
        else:
            filled[...] = self._rng.integers(*kind.limits, filled.shape, array.dtype, endpoint=True)
        return array

    def _scalar(self, kind: ScalarType, chosen: int | None) -> Any:
        """A free scalar is never 0 or 1, which would hide a missing factor."""
        dtype = numpy_type(kind)
        if chosen is not None:
            return dtype.type(chosen)
        if kind.is_float:
            return dtype.type(self._rng.uniform(1.25, 1.75))
        while True:
            value = self._rng.integers(*kind.limits, dtype=dtype, endpoint=True)
            # An odd factor loses none of the high bits of what it multiplies.
            if kind.bits == 1 or (value != 1 and value % 2):
                return value


def _check_size(used: dict[tirx.Var, list[int]]) -> None:
    sizes = {var: math.prod(box) * numpy_type(type_of(var)).itemsize for var, box in used.items()}
    if (total := sum(sizes.values())) > _MOST_RANDOM_BYTES:
        raise CgraError(
            f"the function reaches {total:,} bytes of its arguments, "
            f"and at most {_MOST_RANDOM_BYTES:,} can be verified",
            location_of(max(sizes, key=sizes.__getitem__)),
        )
