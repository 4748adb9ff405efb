"""Checking a call's arguments, and moving them between numpy and raw memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.host import elements
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import ScalarType, scalar_type, type_of
from tvm_cgra.ir.signature import Parameter, bound_arguments, parameters_of
from tvm_cgra.ir.visit import find_all

Inputs = Mapping[str, Any]
"""An array or a scalar for each `argN`."""
Outputs = dict[str, np.ndarray]

MAX_ELEMENTS = (1 << 31) - 1
"""Subscripts are 32-bit."""


@dataclass(frozen=True)
class _Layout:
    """Where the elements of an array lie in its memory, counted in elements."""

    kind: ScalarType
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    offset: int = 0

    @property
    def span(self) -> int:
        if self.strides is None or 0 in self.shape:
            return self.offset + math.prod(self.shape)
        reach = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum(max(0, (extent - 1) * stride) for extent, stride in reach)

    def view(self, flat: np.ndarray) -> np.ndarray:
        if self.strides is None or 0 in self.shape:
            return flat[self.offset : self.span].reshape(self.shape)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * flat.itemsize, strides)

    def write(self, key: str, array: np.ndarray | None) -> np.ndarray:
        flat = allocate(key, self.span, self.dtype)
        if array is not None:
            elements.copy_into_zeros(self.view(flat), array)
        return elements.to_memory(self.kind, flat)

    def read(self, memory: Any) -> np.ndarray:
        return self.view(elements.from_memory(self.kind, self.dtype, memory, self.span))


@dataclass(frozen=True, eq=False)
class Arguments:
    """One call's arguments as the machine sees them. They share nothing with the inputs."""

    memory: dict[str, np.ndarray]
    """By key, the little-endian bytes (`uint8`) of every parameter: buffers, scalars, zeroed
    results and static data."""
    sizes: dict[tirx.Var, int]
    """The values of the size variables and of the integer scalar parameters."""
    _layouts: dict[str, _Layout]
    _buffer_keys: list[str]

    def arrays(self) -> dict[str, np.ndarray]:
        """Every argument and result, with the strides that it has in memory."""
        return {key: layout.read(self.memory[key]) for key, layout in self._layouts.items()}

    def outputs(self, memory: Mapping[str, Any] | None = None) -> Outputs:
        """The buffer arguments and results held by `memory`, by default this call's own."""
        memory = self.memory if memory is None else memory
        arrays = {key: self._layouts[key].read(memory[key]) for key in self._buffer_keys}
        return {key: np.require(array, requirements=["C", "W"]) for key, array in arrays.items()}


def size_variables(func: tirx.PrimFunc) -> list[tirx.Var]:
    """The run-time extents, strides and offsets of the parameters that are no parameters."""
    layouts = [parameter.var.ty for parameter in parameters_of(func) if parameter.is_buffer]
    parts = [part for ty in layouts for part in (*ty.shape, *ty.strides, ty.elem_offset)]
    params = set(func.params)
    return [var for var in dict.fromkeys(find_all(parts, tirx.Var)) if var not in params]


def input_parameters(func: tirx.PrimFunc) -> list[Parameter]:
    """The parameters that callers give values for."""
    return [p for p in parameters_of(func) if p.static_data is None and not p.is_result]


def bind_arguments(func: tirx.PrimFunc, inputs: Inputs, *, allow_flat: bool = True) -> Arguments:
    """Check `inputs` against the parameters of `func`, and lay them out in memory.

    With `allow_flat`, a one-dimensional array may stand for the memory of a buffer of any rank.
    """
    given = input_parameters(func)
    bound = bound_arguments(func)
    _check_keys([parameter.key for parameter in given], inputs.keys() - bound.keys())
    for key, value in bound.items():
        if key in inputs:
            _check_bound(key, value, inputs[key])
    arrays = {p.key: elements.convert(p.key, type_of(p.var), inputs[p.key], p.shape) for p in given}
    sizes = _bind_sizes(given, arrays)
    ranges = Ranges(sizes)
    memory, layouts, buffer_keys = {}, {}, []
    for parameter in parameters_of(func):
        key = parameter.key
        if parameter.static_data is not None:
            memory[key] = np.frombuffer(parameter.static_data, np.uint8).copy()
            continue
        layouts[key] = _layout(parameter, arrays.get(key), ranges, allow_flat)
        memory[key] = layouts[key].write(key, arrays.get(key))
        if parameter.is_buffer:
            buffer_keys.append(key)
    return Arguments(memory, sizes, layouts, buffer_keys)


def allocate(name: str, count: int, dtype: np.dtype) -> np.ndarray:
    """Zeros, which cost nothing until they are touched."""
    if count > MAX_ELEMENTS:
        raise CgraError(f"{name} would have {count:,} elements; the limit is {MAX_ELEMENTS:,}")
    try:
        return np.zeros(count, dtype)
    except MemoryError:
        raise CgraError(f"there is no memory for the {count:,} elements of {name}") from None


def _check_keys(keys: list[str], inputs: set[str]) -> None:
    expected = f"the function takes {', '.join(keys) or 'no arguments'}"
    surplus = ", ".join(sorted(map(repr, inputs.difference(keys))))
    if missing := [key for key in keys if key not in inputs]:
        instead = f", not {surplus}" if surplus else ""
        raise CgraError(f"the inputs lack {', '.join(missing)}: {expected}{instead}")
    if surplus:
        raise CgraError(f"unexpected input {surplus}: {expected}")


def _check_bound(key: str, bound: float, value: Any) -> None:
    """An argument that was fixed when compiling may still be given, with the same value."""
    if isinstance(bound, float):
        number = float(elements.convert(key, scalar_type("float64"), value, ()))
        # The two may have been rounded to different types.
        agrees = bool(np.isclose(number, bound, rtol=1e-6, atol=0, equal_nan=True))
    else:
        agrees = int(elements.convert(key, scalar_type("int64"), value, ())) == bound
    if not agrees:
        raise CgraError(f"{key} is {value}, but it was bound to {bound} when compiling")


def _bind_sizes(given: list[Parameter], arrays: Mapping[str, np.ndarray]) -> dict[tirx.Var, int]:
    sizes = {
        p.var: type_of(p.var).wrap(int(arrays[p.key]))
        for p in given
        if not p.is_buffer and not type_of(p.var).is_float
    }
    buffers = [p for p in given if p.is_buffer and len(p.shape) == arrays[p.key].ndim]
    for parameter in buffers:
        for extent, actual in zip(parameter.shape, arrays[parameter.key].shape, strict=True):
            if isinstance(extent, tirx.Var):
                sizes.setdefault(extent, actual)
    for parameter in buffers:
        _choose_strides(parameter.var.ty, arrays[parameter.key].shape, sizes)
    return sizes


def _choose_strides(ty: tirx.BufferType, shape: tuple[int, ...], sizes: dict[Any, int]) -> None:
    """Run-time strides and offsets leave gaps, so that code which ignores them is caught."""
    if isinstance(ty.elem_offset, tirx.Var):
        sizes.setdefault(ty.elem_offset, 1)
    dimensions = list(zip(shape, ty.strides, strict=False))
    fixed = [(n, int(stride)) for n, stride in dimensions if isinstance(stride, tirx.IntImm)]
    span = max((extent * abs(stride) for extent, stride in fixed), default=1)
    for extent, stride in reversed(dimensions):
        if isinstance(stride, tirx.Var):
            span = max(span, extent * sizes.setdefault(stride, span + 1))


def _layout(
    parameter: Parameter, array: np.ndarray | None, ranges: Ranges, allow_flat: bool
) -> _Layout:
    key, kind, ty = parameter.key, type_of(parameter.var), parameter.var.ty
    dtype = elements.numpy_type(kind) if array is None else array.dtype
    if not parameter.is_buffer:
        return _Layout(kind, dtype, ())
    shape = tuple(ranges.value(extent) for extent in ty.shape)
    wanted = ", ".join("?" if extent is None else str(extent) for extent in shape)
    is_flat = allow_flat and array is not None and array.ndim == 1 and len(shape) > 1
    if array is not None and array.shape != shape and not (is_flat and None not in shape):
        raise CgraError(f"{key} must have shape ({wanted}), not {_shape_text(array.shape)}")
    *strides, offset = values = [ranges.value(part) for part in (*ty.strides, ty.elem_offset)]
    if None in values or any(extent is None or extent < 0 for extent in shape):
        raise CgraError(f"these inputs give {key} no valid layout: its shape would be ({wanted})")
    layout = _Layout(kind, dtype, _known(shape), _known(strides) or None, offset or 0)
    reach = zip(layout.shape, layout.strides or (), strict=False)
    if layout.offset + sum(min(0, max(0, extent - 1) * stride) for extent, stride in reach) < 0:
        raise CgraError(f"{key} has strides {layout.strides} that reach before its first element")
    if array is None or not is_flat:
        return layout
    is_static = all(isinstance(extent, tirx.IntImm) for extent in ty.shape) and not ty.strides
    if array.size < layout.span or (is_static and array.size > layout.span):
        raise CgraError(
            f"{key} must have shape ({wanted}) or ({layout.span}), not {_shape_text(array.shape)}"
        )
    return _Layout(kind, dtype, array.shape)


def _known(values: Any) -> tuple[int, ...]:
    return tuple(map(int, values))


def _shape_text(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"
