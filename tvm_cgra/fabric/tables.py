"""Strict reading of TOML files: every mistake names its key."""

from __future__ import annotations

import difflib
import re
import reprlib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tvm_cgra.errors import CgraError

_MAX_FILE_BYTES = 4 << 20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise CgraError(f"{path}: the file is larger than the limit of {_MAX_FILE_BYTES} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise CgraError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CgraError(f"cannot read {path} as UTF-8 text: {error}") from None


def _shown(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:
        return "a number with thousands of digits"


class Table:
    """One table of a file, whose keys are checked as they are read."""

    def __init__(self, values: Any, origin: str, keys: Iterable[str], prefix: str = "") -> None:
        self._values, self._origin, self._prefix = values, origin, prefix
        if not isinstance(values, dict):
            name = prefix.rstrip(".") or "the description"
            raise CgraError(f"{origin}: {name} must be a table, not {_shown(values)}")
        known = list(keys)
        for key in values:
            if key not in known:
                close = difflib.get_close_matches(key[:80], known, 1)
                hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
                raise CgraError(f"{origin}: unknown key {prefix + key[:80]!r}; {hint}")

    @classmethod
    def load(cls, path: Path, keys: Iterable[str], version: int) -> Table:
        """The top table of a file whose `version` key must equal `version`."""
        try:
            values = tomllib.loads(read_text(path))
        except ValueError as error:
            raise CgraError(f"{path}: not valid TOML: {error}") from None
        except RecursionError:
            raise CgraError(f"{path}: the values are nested too deeply") from None
        return cls.versioned(values, str(path), keys, version)

    @classmethod
    def versioned(cls, values: Any, origin: str, keys: Iterable[str], version: int) -> Table:
        # The version comes first, since another version has other keys.
        if isinstance(values, dict):
            cls(values, origin, values).integer("version", version, version)
        return cls(values, origin, ["version", *keys])

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def error(self, key: str, requirement: str) -> CgraError:
        found = _shown(self._values[key]) if key in self else "missing"
        return CgraError(
            f"{self._origin}: {self._prefix}{key} must be {requirement}; it is {found}"
        )

    def integer(
        self, key: str, low: int, high: int, *, multiple: int = 1, default: int | None = None
    ) -> int:
        value = self._values.get(key, default)
        if type(value) is not int or not low <= value <= high:
            raise self.error(key, str(low) if low == high else f"an integer from {low} to {high}")
        if value % multiple:
            raise self.error(key, f"a multiple of {multiple}")
        return value

    def power_of_two(self, key: str, low: int, high: int) -> int:
        value = self.integer(key, low, high)
        if value & (value - 1):
            raise self.error(key, "a power of two")
        return value

    def integers(self, key: str, low: int, high: int) -> list[int]:
        values = self._values.get(key)
        if not isinstance(values, list) or not all(
            type(value) is int and low <= value <= high for value in values
        ):
            raise self.error(key, f"a list of integers from {low} to {high}")
        return values

    def text(self, key: str, pattern: str = ".+", meaning: str = "a string") -> str:
        value = self._values.get(key)
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise self.error(key, meaning)
        return value

    def table(self, key: str, keys: Iterable[str]) -> Table:
        if key not in self:
            raise self.error(key, "a table")
        return Table(self._values[key], self._origin, keys, f"{self._prefix}{key}.")

    def tables(self, key: str, keys: Iterable[str]) -> list[Table]:
        """The entries of an array of tables, which may be absent."""
        entries = self._values.get(key, [])
        if not isinstance(entries, list):
            raise self.error(key, f"an array of tables, each headed [[{key}]]")
        return [
            Table(entry, self._origin, keys, f"{self._prefix}{key}[{number}].")
            for number, entry in enumerate(entries)
        ]
