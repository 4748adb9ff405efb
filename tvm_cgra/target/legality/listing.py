"""A table as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from tvm_cgra.target.legality.flags import FLAGS, flag_names
from tvm_cgra.target.legality.request import join_words
from tvm_cgra.target.legality.rows import Row
from tvm_cgra.target.legality.table import Table


def to_json(table: Table) -> dict[str, Any]:
    """The whole table, as plain values for `json.dumps`."""
    return {
        "target": table.name,
        "summary": table.summary,
        "intrinsic": table.name_pattern,
        "tiles": [asdict(tile) for tile in table.tiles],
        "subgroups": [asdict(subgroup) for subgroup in table.subgroups],
        "rows": [
            asdict(row) | {"flags": row.flags, "flag_names": flag_names(row.flags)}
            for row in table.rows
        ],
    }


def describe(table: Table) -> str:
    """The table for a terminal."""
    body = _packed_rows(table) if table.subgroups else _merged_rows(table.rows)
    return "\n".join([f"{table.name}: {table.summary}", "", *_columns(_facts(table)), "", *body])


def _facts(table: Table) -> list[Sequence[object]]:
    facts: list[Sequence[object]] = [("intrinsic", table.name_pattern)]
    for label, one_pass in (("tiles, M x N", True), ("in several passes", False)):
        if tiles := [str(tile) for tile in table.tiles if tile.one_pass == one_pass]:
            facts.append((label, " ".join(tiles)))
    for subgroup in table.subgroups:
        factor = table.rows_per_component(subgroup)
        counts = [tile.m // factor for tile in table.tiles if tile.m % factor == 0]
        holds = f"{join_words(counts, 'or')} components of C and {subgroup.b_components} of B"
        facts.append((f"subgroup of {subgroup.size}", f'"{subgroup.name}"; {holds} a work item'))
    return facts


def _packed_rows(table: Table) -> list[str]:
    header = ("row", "K", "accumulator", "A", "B", "components of C, A, B", "flags")
    lines = [
        (r.name, r.k, r.accumulator, r.a, r.b, ", ".join(asdict(r.storage).values()), r.flags)
        for r in table.rows
    ]
    used = [(m, name) for name, m in FLAGS.items() if any(row.flags & m for row in table.rows)]
    return [*_columns([header, *lines]), "", *_columns([("flag", "name"), *used])]


def _merged_rows(rows: Sequence[Row]) -> Iterator[str]:
    """Rows with every A type that takes the same B types on one line."""
    for (k, accumulator), group in groupby(rows, lambda row: (row.k, row.accumulator)):
        members = list(group)
        a_types: dict[str, list[str]] = {}
        for a in dict.fromkeys(row.a for row in members):
            a_types.setdefault(" ".join(row.b for row in members if row.a == a), []).append(a)
        first, last = members[0].name, members[-1].name
        yield f"{len(members)} rows, {first} to {last}: accumulator {accumulator}, K {k or 'any'}"
        for b_types, names in a_types.items():
            yield f"  A  {' '.join(names)}"
            yield f"  B  {b_types}"


def _columns(lines: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
