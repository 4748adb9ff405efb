"""From a scheduled function to register writes, in passes that each leave a runnable program."""

from __future__ import annotations

from collections.abc import Iterator

from tvm import tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.target.lowering.double_buffering import double_buffer
from tvm_cgra.target.lowering.driver import drive_fabric
from tvm_cgra.target.lowering.elementwise import stream_elementwise
from tvm_cgra.target.lowering.extraction import extract_regions
from tvm_cgra.target.lowering.ordering import order_launches
from tvm_cgra.target.lowering.packing import pack_operands
from tvm_cgra.target.lowering.panels import cut_panels
from tvm_cgra.target.lowering.running_sums import run_sums_on
from tvm_cgra.target.lowering.scaling import separate_scaling
from tvm_cgra.target.lowering.transfers import drive_dma
from tvm_cgra.target.lowering.versions import add_short_versions

__all__ = ["lowering_stages"]


def lowering_stages(func: tirx.PrimFunc, device: Device) -> Iterator[tuple[str, tirx.PrimFunc]]:
    """Each stage's name and program. All but the last run on LLVM; the last needs the device."""
    yield "regions", (func := extract_regions(func, device))
    yield "versions", (func := add_short_versions(func, device))
    yield "scaled", (func := separate_scaling(func))
    yield "panels", (func := cut_panels(func, device))
    yield "packed", (func := pack_operands(func, device))
    yield "ordered", (func := order_launches(func))
    yield "running-sums", (func := run_sums_on(func))
    yield "double-buffered", (func := double_buffer(func))
    yield "launches", (func := stream_elementwise(func, device))
    yield "driver", drive_fabric(drive_dma(func, device), device)
