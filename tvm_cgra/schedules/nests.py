"""What the primitives need to know about a block in a schedule."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_cgra.errors import CgraError, ScheduleError
from tvm_cgra.ir.visit import find_all, uses

Block: TypeAlias = SBlockRV | str
"""A block of a schedule, or its name."""


@contextmanager
def primitive(name: str) -> Iterator[None]:
    """Make every refusal inside, TVM's too, a ScheduleError that names the primitive."""
    try:
        yield
    except CgraError as error:
        raise ScheduleError(f"{name}: {error.message}", error.location) from None
    except s_tir.ScheduleError as error:
        raise ScheduleError(f"{name}: {str(error).rpartition('Error message: ')[2]}") from None


def block_of(sch: s_tir.Schedule, block: Block) -> SBlockRV:
    return sch.get_sblock(block) if isinstance(block, str) else block


def outermost_loop(sch: s_tir.Schedule, block: SBlockRV) -> LoopRV:
    loops = sch.get_loops(block)
    if not loops:
        raise ScheduleError(f"block '{sch.get(block).name_hint}' has no loops")
    return loops[0]


def loops_over(
    sch: s_tir.Schedule, block: SBlockRV, loops: list[LoopRV], axis: tirx.IterVar | None
) -> list[LoopRV]:
    """Those of a block's loops that move one of its iterators, outermost first."""
    if axis is None:
        return []
    node = sch.get(block)
    realizes = find_all(sch.get(loops[-1]), s_tir.SBlockRealize)
    realize = next(realize for realize in realizes if realize.block.same_as(node))
    binding = realize.iter_values[list(node.iter_vars).index(axis)]
    return [loop for loop in loops if uses(binding, [sch.get(loop).loop_var])]
