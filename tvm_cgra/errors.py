"""The errors that users see. The command line prints them without a traceback."""

from __future__ import annotations

from dataclasses import dataclass

_EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Location:
    """A place in a source file. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self, source: str) -> str:
        """The line of `source` at this place, with a caret under the column."""
        lines = source.split("\n")
        if not 1 <= self.line <= len(lines):
            return ""
        start = max(0, self.column - _EXCERPT_WIDTH * 3 // 4)
        shown = lines[self.line - 1][start : start + _EXCERPT_WIDTH].rstrip()
        shown = "".join(char if char.isprintable() else " " for char in shown)
        return f"  {shown}\n  {' ' * max(0, self.column - 1 - start)}^"


class CgraError(Exception):
    """The input was refused, or a result could not be verified."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.source = ""
        """The text that `location` points into, set by whoever has it."""

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        excerpt = self.location.excerpt(self.source) if self.source else ""
        return f"{self.location}: {self.message}\n{excerpt}".rstrip()


class ScheduleError(CgraError):
    """A schedule primitive does not apply, or a schedule cannot be lowered."""


class VerificationError(CgraError):
    """A compiled program disagrees with the reference."""
