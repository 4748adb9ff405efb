"""Removing the blocks that only schedules need."""

from __future__ import annotations

from tvm import IRModule, ir, s_tir, tirx


def lower_blocks(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func` as plain loops, with no blocks, inits or matched buffers.

    Temporaries become `AllocBuffer` statements where their block was. Loop annotations stay, and
    no data expression is simplified.
    """
    return apply_passes(
        func,
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
    )


def apply_passes(func: tirx.PrimFunc, *passes: ir.transform.Pass) -> tirx.PrimFunc:
    module = IRModule({"main": func})
    for step in passes:
        module = step(module)
    return module["main"]
