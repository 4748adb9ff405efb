"""Compiling an instrumented program together with the bus routine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tvm
from tvm import IRModule, tirx

from tvm_cgra.host.blocks import apply_passes
from tvm_cgra.host.executable import _STORES_WORTH_OPTIMISING
from tvm_cgra.host.executable import _take_one_table as take_one_table
from tvm_cgra.host.llvm import native_target
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.ir.visit import find_all

__all__ = ["build_module", "opt_level_for", "take_one_table"]


def opt_level_for(body: tirx.Stmt, sizes: Mapping[tirx.Var, int]) -> int:
    statements = len(find_all(body, (tirx.BufferStore, tirx.For)))
    return 2 if Ranges(sizes).work(body) > _STORES_WORTH_OPTIMISING * (statements + 50) else 0


def build_module(
    entry: tirx.PrimFunc, opt_level: int, helpers: Sequence[tirx.PrimFunc]
) -> tvm.runtime.Module:
    target = native_target(opt_level)
    lowered = apply_passes(
        entry.with_attr({"target": target, "tirx.is_entry_func": True}),
        tirx.transform.MakePackedAPI(),
        tirx.transform.LowerTVMBuiltin(),
        tirx.transform.LowerIntrin(),
    )
    functions = {str(func.attrs["global_symbol"]): func for func in (lowered, *helpers)}
    return tvm.get_global_func("target.build.llvm")(IRModule(functions), target)
