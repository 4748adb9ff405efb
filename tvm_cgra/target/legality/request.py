"""What a legality table is asked, and how it says no."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Operand:
    """A matrix as one work item holds it: `count` components of type `element`."""

    element: str
    count: int = 1

    def __str__(self) -> str:
        return self.element if self.count == 1 else f"{self.count} x {self.element}"


@dataclass(frozen=True)
class NotConstant:
    """An argument that is anything but a 32-bit integer constant."""

    description: str = "a run-time value"

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True, kw_only=True)
class Request:
    """A call `result = mma(k, a, b, c, flags)`.

    The result has a component for each of its M rows. On a target without subgroups, B has one
    for each of its N columns.
    """

    k: int | NotConstant
    result: Operand
    a: Operand
    b: Operand
    c: Operand
    flags: int | NotConstant | None
    """None where the call leaves the argument out."""
    subgroup_size: int | None = None
    """None for the target's smallest."""


@dataclass(frozen=True)
class Diagnosis:
    """The first check that a request failed. `str` gives the sentence for users."""

    code: str
    target: str
    subject: str
    actual: object
    allowed: tuple[object, ...]
    """The values that would pass this check."""
    given: tuple[str, ...] = ()
    """The earlier choices that `allowed` depends on."""

    def __str__(self) -> str:
        condition = f"with {join_words(self.given, 'and')} " if self.given else ""
        return (
            f"{self.subject} is {self.actual}, but {condition}"
            f"the {self.target} target takes {join_words(self.allowed, 'or')}"
        )


def join_words(words: Iterable[object], conjunction: str) -> str:
    """`1, 2 or 4`."""
    *rest, last = map(str, words)
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last
