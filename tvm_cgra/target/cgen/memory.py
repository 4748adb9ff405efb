"""Where everything lies in RAM: two static pools of temporaries, static data and the arguments."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tvm import tirx

from tvm_cgra.fabric.bitstream import WORDS_PER_PE
from tvm_cgra.fabric.device import WORD_BYTES, Device, Memory
from tvm_cgra.target.cgen.lifetimes import Lifetime

# The C library and main.c have data of their own ahead of the contiguous pool. Banks are aimed at
# with the least that they take, since starting late only shortens a bank's buffers; whether a
# kernel fits is judged with the most.
_LEAST_LIBRARY_BYTES = 256
_MOST_LIBRARY_BYTES = 2048
_FEW_BYTES = 8192

_FIRST_BANK, _SECOND_BANK, _THIRD_BANK = "global.bank0", "global.bank1", "global.bank2"
_INTERLEAVED = "global.interleaved"


class Pool(enum.Enum):
    CONTIGUOUS = "contiguous"
    INTERLEAVED = "interleaved"
    WORKSPACE = "workspace"
    """The caller's memory, for temporaries whose size is only known at run time."""


@dataclass(frozen=True, eq=False)
class Temporary:
    buffer: tirx.Var
    pool: Pool
    offset: int
    """Bytes into a static pool, or the number of a part of the workspace."""


@dataclass(frozen=True, eq=False)
class Allocation:
    """A temporary of bounded size."""

    buffer: tirx.Var
    size: int
    lifetime: Lifetime


def alignment_of(memory: Memory) -> int:
    """Every array starts in the first interleaved bank, so link order cannot change its speed."""
    return max(8, memory.interleaved_banks * WORD_BYTES)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Arena:
    """Memory that allocations share unless they are alive at the same time."""

    def __init__(self, alignment: int, allocations: Iterable[Allocation] = ()) -> None:
        self._alignment = alignment
        self.offsets: dict[Allocation, int] = {}
        self.size = 0
        for allocation in allocations:
            self.add(allocation)

    def add(self, allocation: Allocation, limit: int | None = None) -> bool:
        """Give `allocation` the lowest free place, unless that ends past `limit`."""
        rivals = sorted(
            (offset, offset + other.size)
            for other, offset in self.offsets.items()
            if other.lifetime.overlaps(allocation.lifetime)
        )
        offset = 0
        for start, end in rivals:
            if offset + allocation.size <= start:
                break
            offset = max(offset, round_up(end, self._alignment))
        end = round_up(offset + max(1, allocation.size), self._alignment)
        if limit is not None and end > limit:
            return False
        self.offsets[allocation] = offset
        self.size = max(self.size, end)
        return True

    def include(self, other: Arena, start: int) -> None:
        if other.offsets:
            self.offsets.update({item: start + offset for item, offset in other.offsets.items()})
            self.size = max(self.size, start + other.size)


@dataclass(frozen=True)
class MemoryMap:
    """The addresses that a link with main.c is expected to give, for one set of sizes."""

    addresses: dict[tirx.Var, int]
    """Of every flat buffer in RAM. What does not fit continues past the interleaved RAM."""
    pool_addresses: dict[Pool, int]
    end: int
    """The first address past everything."""
    run_time_workspace_bytes: int
    workspace_bytes: int
    """Both pools and the caller's workspace."""
    ram_needed: int
    ram_available: int
    fits: bool
    """Also false where the total would fit but no region has room for one of the arrays."""


@dataclass(frozen=True)
class MemoryPlan:
    """What the emitted C fixes."""

    memory: Memory
    temporaries: tuple[Temporary, ...]
    pool_bytes: dict[Pool, int]
    static_bytes: dict[tirx.Var, int]
    interleaved_statics: frozenset[tirx.Var]

    def map(self, argument_bytes: Mapping[tirx.Var, int], parts: Sequence[int]) -> MemoryMap:
        """Add the arguments, and a workspace whose parts have the given sizes."""
        memory, alignment = self.memory, alignment_of(self.memory)
        items: dict[tirx.Var | Pool, int] = {**self.static_bytes, **self.pool_bytes}
        items = {item: round_up(size, alignment) for item, size in items.items()}
        low = {item for item in self.static_bytes if item not in self.interleaved_statics}
        low.add(Pool.CONTIGUOUS)
        low_bytes = sum(items[item] for item in low)
        rooms = (
            memory.interleaved_bytes - (sum(items.values()) - low_bytes),
            contiguous_room(memory) - low_bytes,
        )
        callers: dict[tirx.Var | Pool, int] = {**argument_bytes, Pool.WORKSPACE: sum(parts)}
        callers = {item: round_up(size, alignment) for item, size in callers.items()}
        low = low | spilled_arrays(callers, *rooms) if rooms[1] >= 0 else set()
        items |= callers

        # The linker puts common symbols, such as the contiguous pool, last.
        items[Pool.CONTIGUOUS] = items.pop(Pool.CONTIGUOUS)
        tops = {True: _data_start(memory), False: memory.interleaved_base}
        at: dict[tirx.Var | Pool, int] = {}
        for item, size in items.items():
            at[item] = tops[item in low]
            tops[item in low] += size
        pools = {pool: at.pop(pool) for pool in Pool}
        for temporary in self.temporaries:
            in_workspace = temporary.pool is Pool.WORKSPACE
            offset = sum(parts[: temporary.offset]) if in_workspace else temporary.offset
            at[temporary.buffer] = pools[temporary.pool] + offset
        return MemoryMap(
            addresses=at,
            pool_addresses=pools,
            end=tops[False],
            run_time_workspace_bytes=sum(parts),
            workspace_bytes=sum(self.pool_bytes.values()) + sum(parts),
            ram_needed=sum(items.values()),
            ram_available=contiguous_room(memory) + memory.interleaved_bytes,
            fits=rooms[1] >= 0 and tops[False] <= memory.total_bytes,
        )


def plan_memory(
    device: Device,
    allocations: Sequence[Allocation],
    in_workspace: Sequence[Temporary],
    static_bytes: Mapping[tirx.Var, int],
    argument_bytes: Mapping[tirx.Var, int | None],
) -> MemoryPlan:
    """Share out the interleaved RAM, then the contiguous.

    The order of claims is: temporaries that ask for a region, static data, arguments, and the other
    temporaries. Arguments of unknown size (None) are left all the interleaved RAM that can be.
    """
    memory, alignment = device.memory, alignment_of(device.memory)
    by_scope: dict[str, list[Allocation]] = {
        scope: [] for scope in (_FIRST_BANK, _SECOND_BANK, _THIRD_BANK, _INTERLEAVED, "global")
    }
    for allocation in allocations:
        by_scope.get(allocation.buffer.ty.storage_scope, by_scope["global"]).append(allocation)
    anywhere = by_scope.pop("global")
    first, second, third, interleaved = (Arena(alignment, group) for group in by_scope.values())

    sizes = dict(static_bytes)
    sizes |= {var: size or 0 for var, size in argument_bytes.items()}
    sizes = {var: round_up(size, alignment) for var, size in sizes.items()}
    # A bitstream never spills: its loading goes wrong if the host uses the stack in the same bank.
    bitstream_bytes = device.pes * WORDS_PER_PE * WORD_BYTES
    pinned = {var for var, size in static_bytes.items() if size <= bitstream_bytes}
    spilled = spilled_arrays(
        {var: size for var, size in sizes.items() if var not in pinned},
        memory.interleaved_bytes - interleaved.size - sum(sizes[var] for var in pinned),
        contiguous_room(memory) - first.size - second.size - third.size,
    )
    spilled_bytes = sum(sizes[var] for var in spilled)
    room = contiguous_room(memory) - spilled_bytes
    start = _data_start(memory) + spilled_bytes
    contiguous = _banked_pool(memory, first, second, third, start, room)

    choices = [
        (interleaved, memory.interleaved_bytes - (sum(sizes.values()) - spilled_bytes)),
        (contiguous, room),
    ]
    if None in argument_bytes.values():
        choices.reverse()
    for allocation in anywhere:
        if not any(arena.add(allocation, limit) for arena, limit in choices):
            interleaved.add(allocation)

    arenas = {Pool.INTERLEAVED: interleaved, Pool.CONTIGUOUS: contiguous}
    temporaries = [
        Temporary(allocation.buffer, pool, offset)
        for pool, arena in arenas.items()
        for allocation, offset in arena.offsets.items()
    ]
    return MemoryPlan(
        memory,
        (*temporaries, *in_workspace),
        {pool: arena.size for pool, arena in arenas.items()},
        dict(static_bytes),
        frozenset(static_bytes.keys() - spilled),
    )


def _banked_pool(
    memory: Memory, first: Arena, second: Arena, third: Arena, start: int, room: int
) -> Arena:
    """The contiguous pool at `start`, with as much of the padding between banks as has room."""
    bank = memory.contiguous_bank_bytes
    apart = round_up(first.size, bank)
    to_boundary = round_up(start + third.size, bank) - start
    straddles = start % bank + max(first.size, second.size) > bank
    best = (to_boundary if third.size or straddles else 0, apart)
    for first_start, distance in (best, (third.size, apart), (third.size, first.size), best):
        pool = Arena(alignment_of(memory))
        pool.include(third, 0)
        pool.include(first, first_start)
        pool.include(second, first_start + distance)
        if pool.size <= room:
            break
    return pool


def spilled_arrays(
    sizes: Mapping[tirx.Var | Pool, int], interleaved_room: int, contiguous_room: int
) -> set[tirx.Var | Pool]:
    """The arrays that go to contiguous RAM, if the interleaved cannot hold them all.

    If a few small ones make the difference, only they go, and the banks stay free for streams.
    Otherwise as much as possible goes, to leave interleaved room for the copies that the fabric
    streams. Nothing does where that would not make the rest fit either.
    """
    staying = sum(sizes.values())
    few, few_bytes = set(), 0
    for item in sorted(sizes, key=sizes.__getitem__):
        if staying - few_bytes > interleaved_room and sizes[item]:
            few.add(item)
            few_bytes += sizes[item]
    if few_bytes <= min(_FEW_BYTES, max(0, contiguous_room)):
        return few
    spilled = set()
    for item, size in sorted(sizes.items(), key=lambda entry: -entry[1]):
        if 0 < size <= contiguous_room:
            spilled.add(item)
            contiguous_room -= size
            staying -= size
    return spilled if staying <= max(0, interleaved_room) else set()


def _data_start(memory: Memory) -> int:
    return round_up(memory.code_bytes + _LEAST_LIBRARY_BYTES, alignment_of(memory))


def contiguous_room(memory: Memory) -> int:
    return max(0, memory.contiguous_data_bytes - _MOST_LIBRARY_BYTES)
