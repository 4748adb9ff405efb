"""From a function without blocks to machine code, through as few of TVM's passes as will do.

TVM's own pipeline is not used: its simplifier treats integers as unbounded and floats as reals.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import tvm
from tvm import IRModule, ir, tirx
from tvm.target import Target, codegen

from tvm_cgra.host.arithmetic import exact_arithmetic
from tvm_cgra.host.blocks import apply_passes
from tvm_cgra.host.llvm_forms import use_llvm_forms
from tvm_cgra.host.scalars import operator_of
from tvm_cgra.ir.signature import name_of
from tvm_cgra.ir.visit import find_all

_KNOWN_TO_CODEGEN = frozenset(
    {"address_of", "buffer_data", "call_extern", "call_llvm_pure_intrin", "call_pure_extern"}
    | {"break_loop", "if_then_else", "isnan", "likely", "reinterpret"}
)


@cache
def native_target(opt_level: int = 3) -> Target:
    """This machine's processor, with its vector extensions."""
    described = {"mtriple": codegen.llvm_get_system_triple(), "mcpu": codegen.llvm_get_system_cpu()}
    target = Target({"kind": "llvm", "opt-level": opt_level, **described})
    return target.with_host(target)


def lower_for_llvm(func: tirx.PrimFunc, *, fast: bool = False) -> tirx.PrimFunc:
    """`func`, which has no blocks, with flat buffers and arithmetic that LLVM keeps exact.

    With `fast`, loops are threaded, vectorised and unrolled as they ask, and a float product may
    be fused with a sum. Otherwise they run in order, and every operation rounds.
    """
    func = use_llvm_forms(apply_passes(exact_arithmetic(func), tirx.transform.ConvertSSA()), fast)
    if fast:
        return apply_passes(func, tirx.transform.VectorizeLoop(), tirx.transform.UnrollLoop())
    return func


def build_module(
    entry: tirx.PrimFunc, opt_level: int, helpers: Sequence[tirx.PrimFunc] = ()
) -> tvm.runtime.Module:
    """Compile a lowered function that has a `global_symbol`.

    It can call `helpers`, which need no further passes, by theirs.
    """
    target = native_target(opt_level)
    entry = entry.with_attr({"target": target, "tirx.is_entry_func": True})
    lowered = apply_passes(entry, tirx.transform.MakePackedAPI(), tirx.transform.LowerTVMBuiltin())
    # LowerIntrin analyses every condition and rejects some constants that wrap, so it runs only
    # for the rarer built-ins, and for the checks of shapes that hold a quotient.
    operators = map(operator_of, find_all(entry.body, ir.Call))
    has_quotients = find_all(lowered.body, (tirx.FloorDiv, tirx.FloorMod))
    if has_quotients or not _KNOWN_TO_CODEGEN.issuperset(operators):
        lowered = apply_passes(lowered, tirx.transform.LowerIntrin())
    functions = {name_of(func): func.with_attr("target", target) for func in (*helpers, lowered)}
    return tvm.get_global_func("target.build.llvm")(IRModule(functions), target)


def declare_at(buffer: tirx.Var, pointer: ir.Expr) -> tirx.Stmt:
    """Declare a flat buffer at a pointer, or at an address held in 64 bits."""
    data = tirx.reinterpret(tirx.buffer_data_pointer_type(buffer), pointer)
    return tirx.DeclBuffer(buffer, data=data)
