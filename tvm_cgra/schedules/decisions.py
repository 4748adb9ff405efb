"""The pass that carries out what the primitives recorded and TVM has no instruction for."""

from __future__ import annotations

from tvm import tirx

from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.schedules.accumulators import hold_accumulators
from tvm_cgra.schedules.beta import fuse_scaling
from tvm_cgra.schedules.cpu import apply_cpu_blocking
from tvm_cgra.schedules.dpas import apply_dpas
from tvm_cgra.schedules.offload import name_intrinsics
from tvm_cgra.schedules.tails import separate_tails


def apply_decisions(func: tirx.PrimFunc, device: Device | None = None) -> tirx.PrimFunc:
    """The scheduled function, finished. To replay a schedule, apply its trace and then this."""
    body = hold_accumulators(separate_tails(fuse_scaling(func.body)))
    body = name_intrinsics(body, device or load_device())
    return apply_cpu_blocking(apply_dpas(func.with_body(body)))
