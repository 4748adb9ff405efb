"""The text of an MLIR file: reading it, checking its size, and finding names in it."""

from __future__ import annotations

import re
import sys
from pathlib import Path

import numpy as np

from tvm_cgra.errors import CgraError, Location
from tvm_cgra.import_mlir import limits

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//[^\n]*+')
_NOT_A_BRACKET = re.compile(r"->|[<>] *=(?= *[-\w(])(?! *(?:dense|uninit|sparse))")
_TRAILING_LOCATION = re.compile(r"(?<=[^=\[,(\s])\s++(loc) *\(")
_PARENTHESIS = re.compile(r"[()]")
_VALUE_NAME = re.compile(r"%([\w$.-]+)")
_RESULT_NAME = re.compile(r"%([\w$.-]+)(?::\d+)?\s*=\s*$")


def read_source(path: str | Path) -> str:
    """The text of a UTF-8 file, or of standard input for "-"."""
    name = display_name(path)
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limits.SOURCE_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limits.SOURCE_BYTES + 1)
    except OSError as error:
        raise CgraError(f"cannot read {name}: {error.strerror}") from None
    _check_length(name, len(data))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        bytecode = data.startswith(b"ML\xefR")
        advice = "; this is MLIR bytecode, which mlir-opt turns into text" if bytecode else ""
        raise CgraError(
            f"{name} is not UTF-8 text: byte 0x{error.object[error.start]:02x} "
            f"at offset {error.start}{advice}"
        ) from None


def display_name(path: str | Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def _check_length(name: str, length: int) -> None:
    if length > limits.SOURCE_BYTES:
        raise CgraError(f"{name} is longer than the limit of {limits.SOURCE_BYTES >> 20} MiB")


class Source:
    """MLIR text that is small and shallow enough to parse."""

    def __init__(self, text: str, filename: str) -> None:
        _check_length(filename, len(text))
        self.filename = filename
        self.text = text
        if "\0" in text:
            raise CgraError("this is binary data, not MLIR text", self._place(text.index("\0")))
        self._code = self._without_strings_and_comments()
        if not self._code.strip():
            raise CgraError(f"{filename} is empty: it defines no function")
        self._check_depth()
        self._lines = text.split("\n")

    @property
    def has_open_brace(self) -> bool:
        return self._code.count("{") > self._code.count("}")

    def without_locations(self) -> str:
        """The text with `loc(...)` blanked, so that operations are placed in this very file."""
        pieces, done = [], 0
        for match in _TRAILING_LOCATION.finditer(self._code):
            start, depth = match.start(1), 0
            if start < done:
                continue
            for bracket in _PARENTHESIS.finditer(self._code, start):
                depth += 1 if bracket[0] == "(" else -1
                if depth == 0:
                    blank = re.sub(r"[^\n]", " ", self.text[start : bracket.end()])
                    pieces += [self.text[done:start], blank]
                    done = bracket.end()
                    break
        return "".join([*pieces, self.text[done:]])

    def name_at(self, place: Location | None) -> str | None:
        """The name of the block argument declared at `place`, or of the result just before it."""
        if place is None or place.line > len(self._lines):
            return None
        line, column = self._lines[place.line - 1], place.column - 1
        match = _VALUE_NAME.match(line, column)
        match = match or _RESULT_NAME.search(line[max(0, column - 100) : column])
        return match[1] if match else None

    def resource(self, name: str) -> bytes | None:
        """The data of a `dense_resource`, which the parser's bindings do not expose."""
        pattern = re.compile(rf'[\s{{,]"?{re.escape(name)}"?\s*:\s*"0x\w{{8}}(\w*)"')
        match = pattern.search(self.text, max(0, self._code.find("{-#")))
        return bytes.fromhex(match[1]) if match else None

    def _without_strings_and_comments(self) -> str:
        pieces, done, code_length = [], 0, 0
        for match in _STRING_OR_COMMENT.finditer(self.text):
            code_length += match.start() - done + 4
            if code_length > limits.CODE_BYTES:
                break
            filler = '"' if match[0][0] == '"' else " "
            pieces += [self.text[done : match.start()], filler * len(match[0])]
            done = match.end()
        if code_length + len(self.text) - done > limits.CODE_BYTES:
            raise CgraError(
                f"{self.filename} has more than the limit of {limits.CODE_BYTES >> 20} MiB "
                "outside its strings and comments"
            )
        return "".join([*pieces, self.text[done:]])

    def _check_depth(self) -> None:
        code = _NOT_A_BRACKET.sub(lambda match: " " * len(match[0]), self._code)
        steps = np.zeros(256, np.int8)
        steps[list(b"([{<")], steps[list(b")]}>")] = 1, -1
        step_at = steps[np.frombuffer(code.encode("ascii", "replace"), np.uint8)]
        brackets = np.flatnonzero(step_at)
        too_deep = np.cumsum(step_at[brackets], dtype=np.int32) > limits.BRACKET_DEPTH
        if too_deep.any():
            raise CgraError(
                f"brackets are nested deeper than the limit of {limits.BRACKET_DEPTH}",
                self._place(int(brackets[too_deep.argmax()])),
            )

    def _place(self, offset: int) -> Location:
        line = self.text.count("\n", 0, offset) + 1
        return Location(self.filename, line, offset - self.text.rfind("\n", 0, offset))
