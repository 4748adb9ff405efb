"""What `tvm.compile` runs for the target `cgra`: the lowering, and then the code generator."""

from __future__ import annotations

from typing import cast

import tvm
from tvm import IRModule, s_tir, tirx
from tvm.runtime import Module
from tvm.target import Target

from tvm_cgra.backends.cgra import CgraBuild
from tvm_cgra.compiler import compile
from tvm_cgra.errors import CgraError
from tvm_cgra.ir.signature import name_of
from tvm_cgra.schedules.dlight import is_scheduled
from tvm_cgra.target import cgen
from tvm_cgra.target.registration import NAME, device_of

__all__ = ["generate_source", "lower_module"]

_LOWERED = "cgra.lowered"


def lower_module(mod: IRModule) -> IRModule:
    """Each function, scheduled unless it already is, lowered for its target and verified."""
    return IRModule({var: _lower(func, var.name_hint) for var, func in mod.functions_items()})


def generate_source(mod: IRModule, target: Target) -> Module:
    """The first function's C, which imports its header and then the other functions' files."""
    files: list[tuple[str, str]] = []
    for func in sorted(mod.functions.values(), key=name_of):
        if _LOWERED not in func.attrs:
            raise CgraError(
                f'the target {NAME} needs its own lowering: pass tir_pipeline="{NAME}" to '
                "tvm.compile, or call tvm_cgra.compile"
            )
        files += cgen.emit(cgen.prepare(func, device_of(target))).items()
    if not files:
        raise CgraError("the module holds no PrimFunc to compile")
    create = tvm.get_global_func("runtime.CSourceModuleCreate")
    first, *others = (create(text, name.rpartition(".")[2], [], []) for name, text in files)
    for other in others:
        first.import_module(other)
    return first


def _lower(func: tirx.PrimFunc, name: str) -> tirx.PrimFunc:
    target = func.attrs["target"]
    func = func.without_attr("target")
    if "global_symbol" not in func.attrs:
        func = func.with_attr("global_symbol", name)
    schedule = s_tir.Schedule(func) if is_scheduled(func) else "auto"
    build = cast(CgraBuild, compile(func, target=device_of(target), schedule=schedule).build)
    lowered = build.lowered.with_attr(_LOWERED, True)
    # TVM returns the host's module, which takes the functions that name no target.
    is_own_host = target.host is None or NAME in target.host.keys
    return lowered if is_own_host else lowered.with_attr("target", target)
