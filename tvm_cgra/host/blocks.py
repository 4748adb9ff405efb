"""Removing the blocks that only schedules need."""

from __future__ import annotations

from tvm import IRModule, ir, s_tir, tirx

from tvm_cgra.host.nesting import check_nesting
from tvm_cgra.ir.visit import find_all


def lower_blocks(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func` as plain loops, with no blocks, inits or matched buffers.

    Temporaries become `AllocBuffer` statements where their block was. Loop annotations stay, and
    no data expression is simplified.
    """
    check_nesting(func.body)
    passes = [s_tir.transform.LowerInitBlock(), s_tir.transform.ConvertBlocksToOpaque()]
    # This pass analyses every loop's bounds, and fails on some that divide.
    if any(block.match_buffers for block in find_all(func.body, s_tir.SBlock)):
        passes.append(s_tir.transform.LowerMatchBuffer())
    return apply_passes(func, *passes, s_tir.transform.LowerOpaqueBlock())


def apply_passes(func: tirx.PrimFunc, *passes: ir.transform.Pass) -> tirx.PrimFunc:
    module = IRModule({"main": func})
    for step in passes:
        module = step(module)
    return module["main"]
