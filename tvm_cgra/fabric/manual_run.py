"""Running a hand-written bitstream on streams that a TOML file describes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tvm_cgra.errors import CgraError, Location
from tvm_cgra.fabric import bitstream as bits
from tvm_cgra.fabric.bitstream import PeBits
from tvm_cgra.fabric.device import WORD_BYTES, Device, load_device
from tvm_cgra.fabric.grid import Side, Site
from tvm_cgra.fabric.picture import draw
from tvm_cgra.fabric.simulator import Counters, DeviceFault, Soc
from tvm_cgra.fabric.tables import Table, read_text

__all__ = ["ManualRun", "run_manual"]

_VERSION = 1
_SHOWN_WORDS = 32
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|(?://|#)[^\r\n]*", re.DOTALL)
_BARE_WORD = re.compile(r"(?:0x)?[0-9a-f]{1,8}", re.IGNORECASE)
_C_LITERAL = re.compile(
    r"(-?(?:0x[0-9a-f]{1,16}|0b[01]{1,64}|[1-9][0-9]{0,19}|0+))[ul]{0,3}", re.IGNORECASE
)


@dataclass(frozen=True)
class ManualRun:
    written: dict[int, list[int]]
    """The signed words that each output port wrote, before the fault if there was one."""
    counters: Counters
    warnings: list[str]
    fault: str | None
    """Why the launch did not finish."""
    svg: str

    def as_dict(self) -> dict[str, Any]:
        """Everything but the picture, ready for JSON."""
        counts = asdict(self.counters)
        return {
            "finished": self.fault is None,
            "fault": self.fault,
            "warnings": self.warnings,
            "written": {str(port): words for port, words in self.written.items()},
            "cycles": {name: counts[name] for name in ("configuring", "executing", "stalled")},
        }

    def summary(self) -> str:
        """The words, cycles and warnings as text. The fault is left for the caller to report."""
        lines = []
        for port, words in self.written.items():
            shown = [*map(str, words[:_SHOWN_WORDS]), *["..."] * (len(words) > _SHOWN_WORDS)]
            lines.append(" ".join([f"output port {port} wrote {len(words)} words:", *shown]))
        cycles = self.as_dict()["cycles"]
        lines.append("cycles: " + ", ".join(f"{count} {name}" for name, count in cycles.items()))
        return "\n".join(lines + [f"warning: {warning}" for warning in self.warnings])


def run_manual(path: str | os.PathLike[str], device: Device | None = None) -> ManualRun:
    """Load the bitstream in a launch of its own, and run one launch.

    A mistake in the files raises `CgraError`. What goes wrong on the device is in the result.
    """
    path, device = Path(path), device or load_device()
    spec = Table.load(path, ["bitstream", "memory", "input", "output"], _VERSION)
    source = path.parent / spec.text("bitstream", meaning="the name of a file")
    words = _read_words(source)
    try:
        pes = bits.decode(words, device)
    except CgraError as error:
        raise CgraError(f"{source}: {error.message}") from None

    soc = Soc(device, strict=False)
    soc.configure(words, soc.memory.size - len(words) * WORD_BYTES)
    loading = soc.counters
    soc.memory[:] = 0
    for block in spec.tables("memory", ["address", "words", "file"]):
        _fill(soc, block, path.parent)
    for port, address, count, stride in _streams(spec, "input", device.input_ports, soc):
        soc.set_input(port, address, count, stride)
    outputs = sorted(_streams(spec, "output", device.output_ports, soc))
    for port, address, count, _ in outputs:
        soc.set_output(port, address, count)

    fault, counts = None, {port: count for port, _, count, _ in outputs}
    try:
        soc.launch()
    except DeviceFault as error:
        fault, counts = error.message, dict(enumerate(soc.words_moved()[1]))
    written = {port: soc.words(address, counts[port]).tolist() for port, address, *_ in outputs}
    counters = replace(
        soc.counters,
        executing=soc.counters.executing - loading.executing,
        stalled=soc.counters.stalled - loading.stalled,
    )
    warnings = soc.hazards + [text for site, pe in pes.items() for text in _mismatches(site, pe)]
    return ManualRun(written, counters, warnings, fault, draw(words, device, source.name))


def _read_words(path: Path) -> list[int]:
    """Hexadecimal words, or the literals between the braces of a C array."""
    source = read_text(path)
    text = _COMMENT.sub(lambda comment: re.sub(r"[^\n]", " ", comment[0]), source)
    start = text.find("{") + 1
    end = text.rfind("}") if start and "}" in text else len(text)
    words = []
    for token in re.compile(r"[^\s,{}]+").finditer(text, start, end):
        match = (_C_LITERAL if start else _BARE_WORD).fullmatch(token[0])
        value = match and (int(match[1], 0) if start else int(match[0], 16))
        if value is None or not -(1 << 31) <= value <= bits.WORD_MASK:
            at = token.start()
            where = Location(str(path), text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at))
            kind = "decimal, hexadecimal or binary literal" if start else "hexadecimal word"
            error = CgraError(f"expected a 32-bit {kind}, found {token[0][:40]!r}", where)
            error.source = source
            raise error
        words.append(value)
    return words


def _fill(soc: Soc, block: Table, folder: Path) -> None:
    if "file" in block and "words" in block:
        raise block.error("file", "left out where words is given")
    if "file" in block:
        words = _read_words(folder / block.text("file", meaning="the name of a file"))
    else:
        words = block.integers("words", -(1 << 31), bits.WORD_MASK)
    last = soc.memory.size - len(words) * WORD_BYTES
    if last < 0:
        raise block.error("file" if "file" in block else "words", "no larger than the RAM")
    address = block.integer("address", 0, last, multiple=WORD_BYTES)
    soc.words(address, len(words))[:] = [bits.signed(word) for word in words]


def _streams(spec: Table, kind: str, ports: int, soc: Soc) -> Iterator[tuple[int, int, int, int]]:
    """The port, address, count and stride of each input or each output."""
    taken = set()
    for stream in spec.tables(kind, ["port", "address", "count", *["stride"] * (kind == "input")]):
        port = stream.integer("port", 0, ports - 1)
        if port in taken:
            raise stream.error("port", f"a port that no other {kind} has")
        taken.add(port)
        stride = stream.integer("stride", 1, Device.max_stream_bytes, default=WORD_BYTES)
        count = stream.integer("count", 1, Device.max_stream_bytes // stride)
        yield port, stream.integer("address", 0, soc.memory.size - 1), count, stride


def _mismatches(site: Site, pe: PeBits) -> Iterator[str]:
    """A route is written twice, in a fork mask and in a source; these are where they disagree."""
    for side in Side:
        for feeder in pe.feeders(side):
            if feeder != pe.driver(side):
                name = "result" if feeder is None else f"{feeder} input"
                yield f"{site} forks its {name} to the {side} output, which has another source"
    for operand, field in enumerate(bits.OPERAND_SOURCE):
        if pe[bits.OPERAND_ENABLED[operand]] and pe[field] in list(Side):
            side = Side(pe[field])
            if not pe[bits.input_feeds_operand(side, operand)]:
                yield (
                    f"operand {operand + 1} of {site} is missing from the fork mask of its "
                    f"source, the {side} input, so it can lose tokens"
                )
