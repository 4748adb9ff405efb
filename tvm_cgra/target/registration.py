"""The TVM target `cgra` and its TIR pipeline, which `import tvm` registers by an entry point.

TVM imports this module while it is itself being imported, so TVM is named inside functions only,
and the compiler is loaded when the pipeline first runs.
"""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Any

from tvm_cgra.errors import CgraError, ScheduleError, VerificationError
from tvm_cgra.fabric.device import Device, load_device

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.runtime import Module
    from tvm.target import Target

__all__ = ["NAME", "device_of", "register", "tvm_target"]

NAME = "cgra"
"""Of the tag, of its key and of the pipeline."""

# Python cannot add a kind of target. This one is TVM's for extensions, and has no code generator.
_KIND = "ext_dev"
_DESCRIPTION = "feature.cgra_device"


@cache
def register() -> None:
    """Make `tvm.compile(mod, target="cgra", tir_pipeline="cgra")` work."""
    import tvm
    import tvm_ffi

    # Errors of other types come out of TVM's passes as RuntimeError.
    for error in (CgraError, ScheduleError, VerificationError):
        tvm_ffi.register_error(f"tvm_cgra.{error.__name__}", error)
    tvm.target.register_tag(NAME, _configuration(load_device()), override=True)
    tvm.tirx.register_tir_pipeline(NAME, _pipeline)
    generator = f"target.build.{_KIND}"
    other_extension = tvm.get_global_func(generator, allow_missing=True)

    def generate(mod: IRModule, target: Target) -> Module:
        if NAME in target.keys:
            from tvm_cgra.tir_pipeline import generate_source

            return generate_source(mod, target)
        if other_extension is None:
            raise ValueError(f"{generator} is not enabled for {target}")
        return other_extension(mod, target)

    tvm.register_global_func(generator, generate, override=True)


def tvm_target(device: Device | str | os.PathLike[str] = NAME) -> Target:
    """The `tvm.target.Target` of a device, or of a device file."""
    from tvm.target import Target

    register()
    return Target(_configuration(device if isinstance(device, Device) else load_device(device)))


def device_of(target: Target) -> Device:
    """The device that a target describes."""
    if NAME not in target.keys or _DESCRIPTION not in target.attrs:
        raise CgraError(
            f'a target of kind {target.kind.name} describes no CGRA; use Target("{NAME}") '
            "or tvm_cgra.tvm_target(FILE)"
        )
    return Device.from_json(str(target.attrs[_DESCRIPTION]))


def _configuration(device: Device) -> dict[str, Any]:
    target = {"kind": _KIND, "keys": [NAME], "model": device.name, _DESCRIPTION: device.to_json()}
    # The device's own processor is the host, so whatever pipeline runs ends in our generator.
    return {**target, "host": target}


def _pipeline() -> tuple[Any, ...]:
    """The lowering, and makers of the last passes for host and device code, which need none."""
    from tvm.ir.transform import Sequential

    from tvm_cgra.tir_pipeline import lower_module

    return lower_module, lambda: Sequential([]), lambda: Sequential([])
