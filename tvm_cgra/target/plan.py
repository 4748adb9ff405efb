"""How one product is streamed through the fabric: the decisions that a schedule records."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, get_args, get_type_hints

from tvm_cgra.errors import ScheduleError

TILE = "cgra.tile"
"""The annotation on a loop whose nest runs on the fabric. It names the intrinsic."""
ELEMENTWISE = "cgra.elementwise"
"""The annotation on an elementwise nest that runs on the fabric. It holds a `Placement`."""
SPARE_BANKS = 2
"""The contiguous banks in which the workspace can give a port a bank to itself."""
_PREFIX = "cgra.plan."

Order = Literal["tiles", "diagonals", "cyclic"]
Packer = Literal["fabric", "dma", "host"]
Epilogue = Literal["host", "fabric"]
Scaling = Literal["host", "before", "after"]
Placement = Literal["interleaved", "sums_bank", "two_banks", "three_banks"]


@dataclass(frozen=True)
class Plan:
    """A product's streams. docs/schedules.md explains each field."""

    rows: int
    """The ports that stream rows of A."""
    columns: int
    """The ports that stream columns of B."""
    order: Order = "tiles"
    transposed: bool = False
    """Compute the transpose of C, so that A and B change roles in every other field."""
    pack_a: bool = False
    pack_b: bool = False
    """Copy an operand into the workspace even where it could be streamed in place."""
    packer: Packer = "fabric"
    per_word: int = 1
    """The narrow elements in each packed word, and so the MACs in each multiplication."""
    epilogue: Epilogue = "host"
    scaling: Scaling = "host"
    """Who applies beta: the host as it collects, or the fabric before or after the product."""
    bands: int = 1
    """The equal bands of rows in which C is finished, so that scaling after needs less room."""
    placement: Placement = "interleaved"
    panel_rows: int = 64
    """The most rows that one port streams in a launch."""
    a_words: int = 2048
    b_words: int = 2048
    """The workspace for each port's share of a packed operand."""
    depth: int = 16383
    """The most of K that one launch sums."""

    def __post_init__(self) -> None:
        for name, kind in _FIELD_TYPES.items():
            value = getattr(self, name)
            if kind is int and (not isinstance(value, int) or value < 1):
                raise ScheduleError(f"a plan's {name} must be a positive integer, not {value!r}")
            if get_args(kind) and value not in get_args(kind):
                choices = " or ".join(get_args(kind))
                raise ScheduleError(f"a plan's {name} must be {choices}, not {value!r}")

    @property
    def own_banks(self) -> int:
        """How many of B's ports read from a contiguous bank of their own."""
        in_banks = self.pack_b and self.placement in ("two_banks", "three_banks")
        return min(self.columns, SPARE_BANKS) if in_banks else 0

    @property
    def has_sums_bank(self) -> bool:
        return self.placement in ("sums_bank", "three_banks")

    def to_annotations(self) -> dict[str, int | str]:
        """The fields as a loop carries them, in a schedule and in its trace."""
        return {
            _PREFIX + name: value if isinstance(value, str) else int(value)
            for name, value in asdict(self).items()
        }

    @staticmethod
    def from_annotations(annotations: Mapping[str, Any]) -> Plan | None:
        given = {
            field.name: _read(_FIELD_TYPES[field.name], annotations[_PREFIX + field.name])
            for field in fields(Plan)
            if _PREFIX + field.name in annotations
        }
        return Plan(**given) if {"rows", "columns"} <= given.keys() else None

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_text(text: str) -> Plan:
        return Plan(**json.loads(text))


_FIELD_TYPES = get_type_hints(Plan)


def _read(kind: Any, annotation: Any) -> Any:
    value = getattr(annotation, "value", annotation)
    return str(value) if get_args(kind) else kind(value)
