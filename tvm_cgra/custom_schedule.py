"""Relating a schedule that the user made to the function that is compiled."""

from __future__ import annotations

from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from tvm_cgra.analysis import Isolation
from tvm_cgra.errors import CgraError
from tvm_cgra.host import size_variables
from tvm_cgra.ir.visit import find_all, is_buffer

__all__ = ["check_belongs", "isolated_names"]


def check_belongs(scheduled: tirx.PrimFunc, source: tirx.PrimFunc, isolation: Isolation) -> None:
    """Refuse other parameters than the source's. Another body is for verification to find."""
    if not any(_same_parameters(scheduled, func) for func in (source, isolation.func)):
        raise CgraError(
            f"the schedule is of another function: that takes ({_signature(scheduled)}), and this "
            f"one ({_signature(source)}); make it from the very function that is compiled"
        )


def isolated_names(source: tirx.PrimFunc, isolation: Isolation) -> dict[str, str]:
    """For the source's own blocks, the products and maps that isolation made of them.

    Isolation may do away with a temporary, so a nest comes from the first block of its kind with
    which it shares the most buffers.
    """
    isolated = {block.name_hint: block for block in find_all(isolation.func.body, s_tir.SBlock)}
    blocks = find_all(source.body, s_tir.SBlock)
    own = {b: _buffers(b) for b in blocks if isinstance(b.body, tirx.BufferStore)}
    names = {}
    for name in [*(p.block for p in isolation.products), *(m.block for m in isolation.maps)]:
        used, is_sum = _buffers(isolated[name]), _is_sum(isolated[name])
        shared = {b: len(used & buffers) for b, buffers in own.items() if _is_sum(b) == is_sum}
        if any(shared.values()):
            origin = max(shared, key=shared.__getitem__)
            names[origin.name_hint] = name
            del own[origin]
    return names


def _same_parameters(one: tirx.PrimFunc, other: tirx.PrimFunc) -> bool:
    def layouts(func: tirx.PrimFunc) -> list[Any]:
        return [var.ty for var in func.params]

    return set(size_variables(one)) == set(size_variables(other)) and bool(
        tvm_ffi.structural_equal(layouts(one), layouts(other))
    )


def _signature(func: tirx.PrimFunc) -> str:
    def spelled(var: tirx.Var) -> str:
        sizes = var.ty.shape if is_buffer(var) else ()
        return str(var.ty.dtype) + "".join(
            f"[{size.value if isinstance(size, tirx.IntImm) else '?'}]" for size in sizes
        )

    return ", ".join(map(spelled, func.params))


def _buffers(block: s_tir.SBlock) -> set[str]:
    return {var.name for var in find_all(block.body, tirx.Var) if is_buffer(var)}


def _is_sum(block: s_tir.SBlock) -> bool:
    return any(axis.iter_type == tirx.IterVar.CommReduce for axis in block.iter_vars)
