"""A function in the form that is both printed as C and run on the simulator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.host import lower_blocks, size_variables
from tvm_cgra.host.buffers import with_params
from tvm_cgra.host.scalars import BINARY, type_of
from tvm_cgra.ir.build import nothing
from tvm_cgra.ir.signature import Parameter, name_of, parameters_of
from tvm_cgra.ir.visit import find_all, is_buffer, rewrite
from tvm_cgra.target.cgen.externs import register_accesses
from tvm_cgra.target.cgen.flatten import flatten
from tvm_cgra.target.cgen.lifetimes import Lifetime, find_lifetimes, mark_scopes
from tvm_cgra.target.cgen.memory import (
    Allocation,
    MemoryMap,
    MemoryPlan,
    Pool,
    Temporary,
    alignment_of,
    plan_memory,
    round_up,
)
from tvm_cgra.target.cgen.names import function_name
from tvm_cgra.target.cgen.sizes import Size, temporary_sizes

_LOCAL_ARRAY_BYTES = 64
_ALL_LOCAL_ARRAYS_BYTES = 512
"""A quarter of the device's stack, should the compiler keep none of them in registers."""
_CODED_NODES = (
    *(tirx.BufferStore, tirx.Evaluate, tirx.Bind, tirx.For, tirx.While, tirx.IfThenElse),
    *(ir.TensorLoad, *BINARY),
)
_CODE_BYTES_A_NODE = 3.15
"""Fitted to what GCC 12 makes of the benchmarks at -O2 for RV32IMC."""


@dataclass(frozen=True, eq=False)
class Slot:
    """One parameter of the source function."""

    parameter: Parameter
    var: tirx.Var
    """The scalar or the flat buffer that the body uses for it."""
    sizes: tuple[tirx.Var, ...]
    """The run-time extents, strides and offset that first appear in it. In C they follow it."""

    @property
    def is_array_argument(self) -> bool:
        return self.parameter.is_buffer and self.parameter.static_data is None

    def size_bytes(self, values: Mapping[tirx.Var, int]) -> int:
        if self.parameter.static_data is not None:
            return max(len(self.parameter.static_data), Size.of(self.parameter.var).bytes_for({}))
        return Size.of(self.parameter.var).bytes_for(values)


@dataclass(frozen=True, eq=False)
class FlatProgram:
    """A function without blocks, with flat buffers, exact arithmetic and a place for everything."""

    source: tirx.PrimFunc
    device: Device
    body: tirx.Stmt
    """Its only allocations are C's local variables."""
    slots: tuple[Slot, ...]
    plan: MemoryPlan
    workspace_parts: tuple[tuple[Size, ...], ...]
    """The sizes of the temporaries that take turns in each part of the caller's workspace."""

    @property
    def name(self) -> str:
        """The name of the C function and of its files."""
        return function_name(name_of(self.source))

    @property
    def temporaries(self) -> tuple[Temporary, ...]:
        return self.plan.temporaries

    @property
    def workspace_variables(self) -> list[tirx.Var]:
        """The scalars and sizes that the workspace's size depends on, in the order passed."""
        extents = [size.extents for part in self.workspace_parts for size in part]
        used = set(find_all(extents, tirx.Var))
        return [var for slot in self.slots for var in (slot.var, *slot.sizes) if var in used]

    @property
    def drives_device(self) -> bool:
        return register_accesses(self.body) > 0

    @property
    def code_bytes(self) -> int:
        """An estimate of the function's machine code, without the C library's."""
        return round(_CODE_BYTES_A_NODE * len(find_all(self.body, _CODED_NODES)))

    def memory_map(self, values: Mapping[tirx.Var, int] | None = None) -> MemoryMap:
        """Where everything lies at these values of the source's sizes and integer scalars."""
        values = values or {}
        alignment = alignment_of(self.device.memory)
        parts = [
            round_up(max(size.bytes_for(values) for size in part), alignment)
            for part in self.workspace_parts
        ]
        arguments = {
            slot.var: slot.size_bytes(values) for slot in self.slots if slot.is_array_argument
        }
        return self.plan.map(arguments, parts)


def prepare(func: tirx.PrimFunc, device: Device) -> FlatProgram:
    """Flatten a function, lowered for the device or not, and plan its memory."""
    plain = lower_blocks(mark_scopes(func))
    lifetimes = find_lifetimes(plain.body)
    integers = [var for var in func.params if not is_buffer(var) and not type_of(var).is_float]
    known = {*integers, *size_variables(func)}
    sizes = temporary_sizes(plain.body, known, device.memory.interleaved_bytes // 2)
    local = _choose_locals(lifetimes, sizes)
    in_ram = [buffer for buffer in lifetimes if buffer not in local]

    # As parameters, the temporaries can be told apart after they are declared anew.
    body = rewrite(plain.body, tirx.AllocBuffer, lambda s: s if s.buffer in local else nothing())
    flat = flatten(with_params(plain, [*plain.params, *in_ram], body))
    variables = list(flat.params)
    slots = _slots(func, variables[: len(func.params)])

    bounded, unbounded = [], []
    for buffer, var in zip(in_ram, variables[len(func.params) :], strict=True):
        if isinstance(size := sizes[buffer], int):
            bounded.append(Allocation(var, size, lifetimes[buffer]))
        else:
            unbounded.append((var, size, lifetimes[buffer]))
    in_workspace, parts = _share_workspace(unbounded)
    statics = [slot for slot in slots if slot.parameter.static_data is not None]
    arguments = {
        slot.var: slot.size_bytes({}) if Size.of(slot.parameter.var).is_constant else None
        for slot in slots
        if slot.is_array_argument
    }
    static_bytes = {slot.var: slot.size_bytes({}) for slot in statics}
    plan = plan_memory(device, bounded, in_workspace, static_bytes, arguments)
    return FlatProgram(func, device, flat.body, slots, plan, parts)


def _slots(func: tirx.PrimFunc, variables: list[tirx.Var]) -> tuple[Slot, ...]:
    pending = set(size_variables(func))
    slots = []
    for parameter, var in zip(parameters_of(func), variables, strict=True):
        ty = parameter.var.ty
        layout = [*ty.shape, *ty.strides, ty.elem_offset] if parameter.is_buffer else []
        sizes = tuple(size for size in dict.fromkeys(find_all(layout, tirx.Var)) if size in pending)
        pending.difference_update(sizes)
        slots.append(Slot(parameter, var, sizes))
    return tuple(slots)


def _choose_locals(
    lifetimes: Mapping[tirx.Var, Lifetime], sizes: Mapping[tirx.Var, int | list[Size]]
) -> set[tirx.Var]:
    chosen = set()
    room = _ALL_LOCAL_ARRAYS_BYTES
    for buffer, lifetime in lifetimes.items():
        size, layout = sizes[buffer], Size.of(buffer)
        if lifetime.addressed or not layout.is_constant or not isinstance(size, int):
            continue
        if size == max(1, layout.bits // 8):
            chosen.add(buffer)
        elif buffer.ty.storage_scope == "local" and 0 < size <= min(room, _LOCAL_ARRAY_BYTES):
            chosen.add(buffer)
            room -= size
    return chosen


def _share_workspace(
    buffers: list[tuple[tirx.Var, list[Size], Lifetime]],
) -> tuple[list[Temporary], tuple[tuple[Size, ...], ...]]:
    """Give each buffer the first part of the workspace that is free for its lifetime."""
    temporaries = []
    parts: list[list[Size]] = []
    busy_until: list[int] = []
    for buffer, sizes, lifetime in sorted(buffers, key=lambda entry: entry[2].first):
        part = next((n for n, last in enumerate(busy_until) if last < lifetime.first), len(parts))
        if part == len(parts):
            parts.append([])
            busy_until.append(0)
        parts[part] += sizes
        busy_until[part] = lifetime.last
        temporaries.append(Temporary(buffer, Pool.WORKSPACE, part))
    return temporaries, tuple(map(tuple, parts))
