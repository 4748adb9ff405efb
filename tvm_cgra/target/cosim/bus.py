"""The one routine through which a running program reaches the simulator."""

from __future__ import annotations

import enum
from functools import cache

import numpy as np
import tvm
from tvm import ir, tirx

from tvm_cgra.fabric import Access, Device, Soc
from tvm_cgra.fabric.simulator.step import REGISTER_CYCLES, compile_step
from tvm_cgra.host.blocks import apply_passes
from tvm_cgra.host.llvm import declare_at, native_target
from tvm_cgra.ir.build import Index, index, sequence, when

MOST_VAIN_POLLS = 100_000

_NAME = "cgra_bus"
_LONGEST_IDLE = 1 << 30
_CPU = 1


class Field(enum.IntEnum):
    """The link between a program and its simulator. Doubles hold these numbers exactly."""

    PENDING = 0
    """The host's cycles that the simulator has not seen."""
    SKIPPED = enum.auto()
    """Those that it never will, since they were too many for one step."""
    RUNNING = enum.auto()
    """Set from a start until the host has seen it end."""
    VAIN_POLLS = enum.auto()
    """Reads of a clear done bit since the last launch, with none under way."""
    CANCELLED = enum.auto()
    RESULT = enum.auto()
    """The last word read. TVM's code generator lets a routine return only 0."""
    STATE = enum.auto()
    STATE_LENGTH = enum.auto()
    MEMORY = enum.auto()
    MEMORY_LENGTH = enum.auto()


def declare_link() -> tirx.Var:
    return tirx.decl_buffer([len(Field)], "float64", "link", layout=None)


def new_link(soc: Soc | None) -> np.ndarray:
    link = np.zeros(len(Field))
    if soc is not None:
        link[[Field.STATE, Field.STATE_LENGTH]] = soc.state.ctypes.data, soc.state.size
        link[[Field.MEMORY, Field.MEMORY_LENGTH]] = soc.memory.ctypes.data, soc.memory.size
    return link


def add(link: tirx.Var, field: Field, amount: ir.Expr) -> tirx.Stmt:
    return _set(link, field, link[int(field)] + amount.astype("float64"))


def call(link: tirx.Var, cycles: float, kind: Access, address: Index, value: Index = 0) -> ir.Expr:
    """Spend `cycles`, then make an access, whose own cycles the caller spends afterwards."""
    operands = [index(part).astype("int32") for part in (int(kind), address, value)]
    spent = tirx.FloatImm("float64", cycles)
    access = tirx.call_extern("int32", _NAME, tirx.address_of(link[0]), spent, *operands)
    if kind is not Access.READ:
        return access
    return tirx.Let(tirx.Var("status", "int32"), access, link[int(Field.RESULT)].astype("int32"))


@cache
def routine(device: Device) -> tirx.PrimFunc:
    """The function that `call` calls, ready for LLVM."""
    registers, link = device.registers, declare_link()
    pointer, cycles = tirx.Var("pointer", "handle"), tirx.Var("cycles", "float64")
    kind, address, value = (tirx.Var(name, "int32") for name in ("kind", "address", "value"))
    idle, result = tirx.Var("idle", "int64"), tirx.Var("result", "int32")
    step = f"tvm_cgra.step.{device.fingerprint}"
    tvm.register_global_func(step, compile_step(device), override=True)

    stepped = tirx.min(idle, _LONGEST_IDLE)
    duration = tirx.Select(kind == int(Access.RAM), 1, REGISTER_CYCLES)
    state, memory = _array(link, Field.STATE, "int32"), _array(link, Field.MEMORY, "uint8")
    arguments = (state, memory, stepped.astype("int32"), kind, address, value)
    is_idle = tirx.EQ(link[int(Field.RUNNING)], tirx.FloatImm("float64", 0))
    gives_up = tirx.any(
        link[int(Field.CANCELLED)] != 0, link[int(Field.VAIN_POLLS)] >= MOST_VAIN_POLLS
    )
    controls = tirx.all(kind == int(Access.WRITE), address == registers.control)
    polls = tirx.all(kind == int(Access.READ), address == registers.status)
    started = sequence([_set(link, Field.RUNNING, 1), _set(link, Field.VAIN_POLLS, 0)])
    ended, leave = _set(link, Field.RUNNING, 0), tirx.Return(index(0))
    body = sequence(
        [
            declare_at(link, pointer),
            add(link, Field.PENDING, cycles),
            when(tirx.all(kind == int(Access.RAM), is_idle), leave),
            when(gives_up, sequence([_set(link, Field.RESULT, registers.DONE), leave])),
            tirx.Bind(idle, tirx.max(link[int(Field.PENDING)].astype("int64"), 0)),
            add(link, Field.PENDING, -idle - duration),
            add(link, Field.SKIPPED, idle - stepped),
            tirx.Bind(result, tirx.call_packed(step, *arguments)),
            _set(link, Field.RESULT, result),
            when(tirx.all(controls, (value & registers.CLEAR_ALL) != 0), ended),
            when(tirx.all(controls, (value & registers.START) != 0), started),
            when(
                polls,
                when((result & registers.DONE) != 0, ended, add(link, Field.VAIN_POLLS, is_idle)),
            ),
            leave,
        ]
    )
    for key, setting in (("device_id", 0), ("device_type", _CPU)):
        body = tirx.AttrStmt(0, key, index(setting), body)
    func = tirx.PrimFunc([pointer, cycles, kind, address, value], body, ir.PrimType("int32"))
    return apply_passes(
        func.with_attr({"global_symbol": _NAME, "target": native_target().host}),
        tirx.transform.LowerTVMBuiltin(),
        tirx.transform.LowerIntrin(),
    )


def _set(link: tirx.Var, field: Field, value: Index) -> tirx.Stmt:
    return tirx.BufferStore(link, index(value).astype("float64"), [int(field)])


def _array(link: tirx.Var, field: Field, dtype: str) -> ir.Expr:
    """The tensor whose address is in `field`, and whose length is in the next."""
    data = tirx.reinterpret("handle", link[int(field)].astype("uint64"))
    shape = tirx.tvm_stack_make_shape(link[field + 1].astype("int64"))
    return tirx.tvm_stack_make_array(data, shape, 0, 1, tirx.const(0, dtype), 0)
