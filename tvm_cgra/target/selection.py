"""Choosing a product's intrinsic from the legality table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvm_cgra.analysis.contraction import Contraction, read_contraction
from tvm_cgra.errors import ScheduleError
from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.linear import divide_up
from tvm_cgra.ir.tiles import Tile
from tvm_cgra.ir.visit import constant_of, dtype_of
from tvm_cgra.target.legality import Diagnosis, Intrinsic, table_for
from tvm_cgra.target.plan import Plan


def require_intrinsic(parts: Contraction, m: int, n: int, device: Device) -> Intrinsic:
    """The table's intrinsic for an `m` x `n` tile, or its diagnosis as a ScheduleError."""
    found = table_for(device).resolve_product(
        m=m, n=n, a=parts.a.element, b=parts.b.element, accumulator=dtype_of(parts.output)
    )
    if isinstance(found, Diagnosis):
        raise ScheduleError(str(found))
    return found


def intrinsic_of_nest(tile: Tile, annotations: Mapping[str, Any], device: Device) -> Intrinsic:
    """The intrinsic of an offloaded nest: its plan's tile, or without a plan the whole nest."""
    parts = read_contraction(tile.realize.block)
    plan = Plan.from_annotations(annotations)
    if plan is None:
        return require_intrinsic(parts, *shape_of_tile(tile), device)
    intrinsic = require_intrinsic(parts, plan.rows, plan.columns, device)
    if not intrinsic.tile.one_pass:
        shapes = ", ".join(f"{m}x{n}" for m, n in pass_shapes(device))
        raise ScheduleError(f"a plan's tile must fit the fabric ({shapes}), not {intrinsic.tile}")
    return intrinsic


def pass_shapes(device: Device) -> list[tuple[int, int]]:
    """The rows and columns of the tiles that the fabric computes all at once."""
    return [(tile.m, tile.n) for tile in table_for(device).tiles if tile.one_pass]


def shape_of_tile(tile: Tile) -> tuple[int, int]:
    """The rows and columns of the output that a product's tile covers."""
    parts = read_contraction(tile.realize.block)
    rows, columns = (
        1 if axis is None else constant_of(tile.spans[axis.var].full_extent)
        for axis in (parts.row, parts.column)
    )
    if rows is None or columns is None:
        raise ScheduleError("a tile's rows and columns must be constants; block the product first")
    return rows, columns


def plan_of_tile(tile: Tile, device: Device) -> Plan:
    """The fewest passes over a tile, each a launch that reads the operands where they are."""
    m, n = shape_of_tile(tile)

    def cost(shape: tuple[int, int]) -> tuple[int, int]:
        return int(divide_up(m, shape[0]) * divide_up(n, shape[1])), sum(shape)

    return Plan(*min(pass_shapes(device), key=cost))
