"""The layout of a bitstream: five words a PE, column by column, top to bottom."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.grid import Side, Site, pe_sites

WORDS_PER_PE = 5
WORD_MASK = 0xFFFF_FFFF


class Field(NamedTuple):
    """Some of a PE's 160 bits, counted from the lowest of its first word."""

    start: int
    width: int = 1

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.start


OUTPUT_SOURCE = tuple(Field(24 + 3 * side, 3) for side in Side)
OPERAND_SOURCE = (Field(36, 3), Field(39, 3))
CONTROL_SOURCE = Field(42, 2)
FEEDBACK = Field(44)
ALU = Field(45, 4)
COMPARE_POSITIVE = Field(49)
RESULT = Field(50, 2)
FIRING = Field(58, 2)
INITIAL_TOKEN = Field(60)
INITIAL_VALUE = Field(64, 32)
CONSTANT = Field(96, 32)
DELAY = Field(128, 16)
INPUT_ENABLED = tuple(Field(154 + side) for side in Side)
OPERAND_ENABLED = (Field(158), Field(159))

ALU_OPERATIONS = ("add", "mul", "sub", "shl", "srl", "sra", "and", "or", "xor")
"""By code. Higher codes add."""


class OutputSource(IntEnum):
    """Codes 0 to 2 pass on one of the three other inputs, in the order of `Side.others`."""

    RESULT = 3
    DELAYED = 4
    CONTROL_CLEAR = 5
    CONTROL_SET = 6
    NOTHING = 7


class OperandSource(IntEnum):
    """Codes 0 to 3 are the inputs, by `Side`."""

    CONSTANT = 4
    RESULT = 5


class Result(IntEnum):
    ALU = 0
    COMPARISON = 1
    SELECT = 2


class Firing(IntEnum):
    JOIN = 0
    JOIN_WITH_CONTROL = 1
    MERGE = 2


# The bits of the fork masks: which receivers must be ready before a token moves on.


def input_feeds_operand(side: Side, operand: int) -> Field:
    return Field(6 * side + 5 - operand)


def input_feeds_control(side: Side) -> Field:
    return Field(6 * side + 3)


def input_feeds_output(side: Side, output: Side) -> Field:
    return Field(6 * side + 2 - side.others.index(output))


def result_feeds_operand(operand: int) -> Field:
    return Field(56 + operand)


def result_feeds_output(output: Side) -> Field:
    return Field(55 - output)


@dataclass
class PeBits:
    """The configuration of one PE, read and written by field."""

    bits: int = 0

    def __getitem__(self, field: Field) -> int:
        return (self.bits & field.mask) >> field.start

    def __setitem__(self, field: Field, value: int) -> None:
        self.bits = self.bits & ~field.mask | value << field.start & field.mask

    @staticmethod
    def of_words(words: Sequence[int]) -> PeBits:
        return PeBits(sum((int(word) & WORD_MASK) << 32 * n for n, word in enumerate(words)))

    @property
    def words(self) -> list[int]:
        return [self.bits >> 32 * n & WORD_MASK for n in range(WORDS_PER_PE)]

    def feeders(self, output: Side) -> list[Side | None]:
        """The inputs whose fork masks hold `output`, and None if the result's does."""
        masks = [(side, input_feeds_output(side, output)) for side in output.others]
        return [
            feeder for feeder, bit in [*masks, (None, result_feeds_output(output))] if self[bit]
        ]

    def driver(self, output: Side) -> Side | None:
        """The input that `output` passes on, or None if its source is no input."""
        source = self[OUTPUT_SOURCE[output]]
        return output.others[source] if source < OutputSource.RESULT else None


def signed(word: int) -> int:
    """The int32 with the same lowest 32 bits."""
    return (int(word) + (1 << 31) & WORD_MASK) - (1 << 31)


def first_word(site: Site, device: Device) -> int:
    return (site.column * device.rows + site.row) * WORDS_PER_PE


def encode(pes: Mapping[Site, PeBits], device: Device) -> tuple[int, ...]:
    in_order = sorted(pe_sites(device), key=lambda site: first_word(site, device))
    return tuple(word for site in in_order for word in pes[site].words)


def decode(words: Sequence[int], device: Device) -> dict[Site, PeBits]:
    if len(words) != device.pes * WORDS_PER_PE:
        raise CgraError(
            f"a bitstream for the {device.rows}x{device.columns} device {device.name} has "
            f"{device.pes * WORDS_PER_PE} words, not {len(words)}"
        )
    starts = {site: first_word(site, device) for site in pe_sites(device)}
    return {site: PeBits.of_words(words[at : at + WORDS_PER_PE]) for site, at in starts.items()}
