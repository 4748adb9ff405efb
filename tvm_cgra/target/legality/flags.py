"""The operand flags, which say how the bits of a call's components are to be read."""

from __future__ import annotations

import tomllib
from importlib.resources import files

_FLAGS = tomllib.loads((files(__package__) / "flags.toml").read_text("utf-8"))["flags"]

FLAGS: dict[str, int] = {flag["name"]: 1 << bit for bit, flag in enumerate(_FLAGS)}
"""Each flag's mask, by name."""


def flags_for(a: str, b: str, accumulator: str) -> int:
    """The flags that select these element types."""
    types = {"a": a, "b": b, "accumulator": accumulator}
    return sum(FLAGS[flag["name"]] for flag in _FLAGS if types[flag["operand"]] in flag["types"])


def flag_names(flags: int) -> list[str]:
    """The names of the flags that are set. Bits that have no name come last, in hexadecimal."""
    names = [name for name, mask in FLAGS.items() if flags & mask]
    unnamed = flags & ~sum(FLAGS.values())
    return [*names, hex(unnamed)] if unnamed else names


def spell_flags(flags: int) -> str:
    return f"{flags} ({' | '.join(flag_names(flags)) or 'None'})"
