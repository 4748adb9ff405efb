"""Reading the tables that ship in `tables/`."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.device import Device, load_device
from tvm_cgra.target.legality.request import join_words
from tvm_cgra.target.legality.rows import Row, Storage, Subgroup, Tile
from tvm_cgra.target.legality.table import Table

_TABLES = files(__package__) / "tables"
_PES_PER_OUTPUT = 2  # one multiplies and one accumulates


def table_names() -> list[str]:
    names = (entry.name for entry in _TABLES.iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def table_for(target: str | Device) -> Table:
    """The table of a named target, or the `cgra` table with the tiles of a device."""
    if isinstance(target, str):
        return _named_table(target)
    return _table("cgra", _device_tiles(target))


@cache
def _named_table(name: str) -> Table:
    if name not in table_names():
        known = join_words(table_names(), "and")
        raise CgraError(f"target {name!r} has no legality table; {known} have one")
    data = _read(name)
    if "m" in data:
        return _table(name, tuple(Tile(m, data["n"]) for m in data["m"]))
    return _table(name, _device_tiles(load_device()))


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((_TABLES / f"{name}.toml").read_text("utf-8"))


@cache
def _table(name: str, tiles: tuple[Tile, ...]) -> Table:
    data = _read(name)
    return Table(
        name=name,
        summary=data["summary"],
        name_pattern=data["intrinsic"],
        rows=tuple(row for entry in data["rows"] for row in _rows(entry)),
        tiles=tiles,
        subgroups=tuple(Subgroup(**entry) for entry in data.get("subgroups", ())),
        component_types=tuple(data.get("component_types", ())),
    )


def _rows(entry: dict[str, Any]) -> Iterator[Row]:
    """An entry whose `a` or `b` is a list stands for a row of every combination."""
    accumulator = entry["accumulator"]
    choices = [[types] if isinstance(types, str) else types for types in (entry["a"], entry["b"])]
    for a, b in product(*choices):
        signless = {"result": accumulator, "a": a.removeprefix("u"), "b": b.removeprefix("u")}
        storage = Storage(**entry.get("storage", signless))
        name = entry["name"].format(a=_short(a), b=_short(b))
        yield Row(name, entry.get("k"), accumulator, a, b, storage)


def _short(element: str) -> str:
    return element.replace("uint", "u").replace("int", "s")


def _device_tiles(device: Device) -> tuple[Tile, ...]:
    """Tiles that the fabric holds at once, and those up to its own size, done in passes."""
    tiles = []
    sizes = range(1, max(device.rows, device.columns) + 1)
    for m, n in product(sizes, sizes):
        one_pass = (
            m + n <= device.input_ports
            and m * n <= device.output_ports
            and _PES_PER_OUTPUT * m * n <= device.pes
        )
        if one_pass or (m <= device.rows and n <= device.columns):
            tiles.append(Tile(m, n, one_pass))
    return tuple(tiles)
