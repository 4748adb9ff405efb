"""The description of a device of the STRELA family: its fabric, registers and memory."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path
from typing import ClassVar

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.tables import Table

__all__ = ["WORD_BYTES", "Device", "Memory", "Registers", "load_device"]

WORD_BYTES = 4

_VERSION = 1
_PACKAGED_NAMES = ("cgra", "strela")
_SECTIONS = ("name", "fabric", "registers", "memory", "dma")
_FABRIC_KEYS = ("rows", "columns", "input_ports", "output_ports")
_MAX_SIDE = 16
_MAX_BANKS = 64
_MAX_RAM_BYTES = 1 << 28
_REGISTER_WINDOW_BYTES = 0x1000


@dataclass(frozen=True)
class Registers:
    """The bus addresses of the memory-mapped registers, and their bits."""

    base: int
    input_slots: int
    """The input ports that the layout has room for; the outputs' registers follow theirs."""

    # Bits of `control`, which clear themselves.
    START: ClassVar[int] = 1
    CLEAR_ALL: ClassVar[int] = 2
    CLEAR_STREAMS: ClassVar[int] = 4
    RECONFIGURE: ClassVar[int] = 8
    CLEAR_COUNTERS: ClassVar[int] = 16
    # Bits of `mode`.
    ENABLE_COUNTERS: ClassVar[int] = 2
    # Bits of `status`.
    DONE: ClassVar[int] = 1
    CONFIGURED: ClassVar[int] = 2

    STRIDE_SHIFT: ClassVar[int] = 16
    """An input's size register holds `stride << STRIDE_SHIFT | count * stride`, in bytes."""

    @property
    def control(self) -> int:
        return self.base

    @property
    def mode(self) -> int:
        return self.base + 0x04

    @property
    def status(self) -> int:
        return self.base + 0x08

    @property
    def total_cycles(self) -> int:
        return self.base + 0x0C

    @property
    def executing_cycles(self) -> int:
        return self.base + 0x10

    @property
    def configuring_cycles(self) -> int:
        return self.base + 0x14

    @property
    def bitstream(self) -> int:
        return self.base + 0x1C

    def input_address(self, port: int) -> int:
        return self.base + 0x20 + 8 * port

    def input_size(self, port: int) -> int:
        return self.input_address(port) + WORD_BYTES

    def output_address(self, port: int) -> int:
        return self.input_address(self.input_slots + port)

    def output_size(self, port: int) -> int:
        return self.output_address(port) + WORD_BYTES


@dataclass(frozen=True)
class Memory:
    """RAM: contiguous banks from address 0, then words interleaved over further banks."""

    contiguous_banks: int
    contiguous_bank_bytes: int
    code_bytes: int
    stack_bytes: int
    heap_bytes: int
    interleaved_banks: int
    interleaved_bytes: int
    interleaved_section: str

    @property
    def interleaved_base(self) -> int:
        return self.contiguous_banks * self.contiguous_bank_bytes

    @property
    def contiguous_data_bytes(self) -> int:
        """What code, stack and heap leave of the contiguous banks."""
        return self.interleaved_base - self.code_bytes - self.stack_bytes - self.heap_bytes

    @property
    def total_bytes(self) -> int:
        return self.interleaved_base + self.interleaved_bytes


@dataclass(frozen=True)
class Device:
    """A grid of PEs. Input port c feeds the top of column c; its bottom feeds output port c."""

    name: str
    rows: int
    columns: int
    input_ports: int
    output_ports: int
    register_base: int
    memory: Memory
    dma_base: int | None = None
    """The address of the DMA's registers, if kernels may use one."""

    max_stream_bytes: ClassVar[int] = 0xFFFF
    """The largest count x stride of one stream."""
    max_delay: ClassVar[int] = 0xFFFF
    """The most tokens that an accumulator can take between two results."""

    @property
    def pes(self) -> int:
        return self.rows * self.columns

    @property
    def registers(self) -> Registers:
        return Registers(self.register_base, max(4, self.input_ports))

    @property
    def checked_against_rtl(self) -> bool:
        return self == _strela()

    @property
    def fingerprint(self) -> str:
        """A digest of the whole description, the same in every process."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:16]

    def to_json(self) -> str:
        """The description as JSON text, with the keys of the TOML file."""
        description = {
            "version": _VERSION,
            "name": self.name,
            "fabric": {key: getattr(self, key) for key in _FABRIC_KEYS},
            "registers": {"base": self.register_base},
            "memory": asdict(self.memory),
        }
        if self.dma_base is not None:
            description["dma"] = {"base": self.dma_base}
        return json.dumps(description, sort_keys=True)

    @staticmethod
    def from_json(text: str) -> Device:
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CgraError(f"device description: not valid JSON: {error}") from None
        return _read_device(Table.versioned(values, "device description", _SECTIONS, _VERSION))


def load_device(name_or_path: str | os.PathLike[str] = "cgra") -> Device:
    """The packaged STRELA ("cgra" or "strela"), or the device that a TOML file describes."""
    if name_or_path in _PACKAGED_NAMES:
        return _strela()
    return _read_device(Table.load(Path(name_or_path), _SECTIONS, _VERSION))


@cache
def _strela() -> Device:
    return load_device(Path(__file__).with_name("strela.toml"))


def _read_device(top: Table) -> Device:
    name = top.text("name", r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "1 to 64 letters, digits or _ . -")
    fabric = top.table("fabric", _FABRIC_KEYS)
    rows = fabric.integer("rows", 1, _MAX_SIDE)
    columns = fabric.integer("columns", 1, _MAX_SIDE)
    input_ports = fabric.integer("input_ports", 1, columns)
    output_ports = fabric.integer("output_ports", 1, columns)
    memory = _read_memory(top.table("memory", [field.name for field in fields(Memory)]))
    base, dma_base = _read_base(top.table("registers", ["base"]), memory), None
    if "dma" in top:
        dma_base = _read_base(dma := top.table("dma", ["base"]), memory)
        if abs(dma_base - base) < _REGISTER_WINDOW_BYTES:
            raise dma.error("base", f"at least {_REGISTER_WINDOW_BYTES} away from registers.base")
    return Device(name, rows, columns, input_ports, output_ports, base, memory, dma_base)


def _read_base(table: Table, memory: Memory) -> int:
    highest = (1 << 31) - _REGISTER_WINDOW_BYTES
    return table.integer("base", memory.total_bytes, highest, multiple=WORD_BYTES)


def _read_memory(table: Table) -> Memory:
    banks = table.integer("contiguous_banks", 1, _MAX_BANKS)
    bank_bytes = table.power_of_two("contiguous_bank_bytes", 1024, _MAX_RAM_BYTES // 2 // banks)
    free = banks * bank_bytes
    reserved = []
    for key in ("code_bytes", "stack_bytes", "heap_bytes"):
        reserved.append(table.integer(key, 0, free, multiple=WORD_BYTES))
        free -= reserved[-1]
    code, stack, heap = reserved
    interleaved_banks = table.power_of_two("interleaved_banks", 1, _MAX_BANKS)
    interleaved_bytes = table.integer(
        "interleaved_bytes", 1024, _MAX_RAM_BYTES // 2, multiple=WORD_BYTES * interleaved_banks
    )
    section = table.text(
        "interleaved_section", r"[A-Za-z_.][A-Za-z0-9_.]{0,63}", "a linker section's name"
    )
    return Memory(
        banks, bank_bytes, code, stack, heap, interleaved_banks, interleaved_bytes, section
    )
