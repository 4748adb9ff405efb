"""The registers of the SoC's DMA, as X-HEEP lays out one channel."""

from __future__ import annotations

from enum import IntEnum

READY = 1
"""The bit of `STATUS` that is set between transfers."""
MOST_BYTES = 0xFFFF
"""The largest value of `ROW_BYTES` and of `ROWS_BYTES`."""
MOST_SHORT_STEP = (1 << 6) - 1
MOST_LONG_STEP = (1 << 23) - 1
ELEMENT_BITS = (32, 16, 8)
"""By the value of `SOURCE_TYPE` or `TARGET_TYPE`."""
WINDOW_BYTES = 0x68


class DmaRegister(IntEnum):
    """Offsets from the base. Every register keeps its value from one transfer to the next.

    In two dimensions the source moves by its short step inside a row and by its long step from a
    row's last element to the next row. Transposed, it moves by its long step inside a row, and
    rows start a short step apart.
    """

    SOURCE = 0x00
    TARGET = 0x04
    ROW_BYTES = 0x0C
    """The source's bytes in a row. Writing it starts the transfer."""
    ROWS_BYTES = 0x10
    """The rows, times the bytes of a source element."""
    STATUS = 0x14
    SOURCE_SHORT_STEP = 0x18
    SOURCE_LONG_STEP = 0x1C
    TARGET_SHORT_STEP = 0x20
    TARGET_LONG_STEP = 0x24
    TRIGGERS = 0x28
    SOURCE_TYPE = 0x2C
    TARGET_TYPE = 0x30
    SIGN_EXTEND = 0x34
    MODE = 0x38
    TWO_DIMENSIONS = 0x3C
    TRANSPOSED = 0x40
    PAD_TOP = 0x44
    PAD_BOTTOM = 0x48
    PAD_RIGHT = 0x4C
    PAD_LEFT = 0x50
    INTERRUPTS = 0x5C


GATHERING = {
    DmaRegister.TRIGGERS: 0,
    DmaRegister.MODE: 0,
    DmaRegister.INTERRUPTS: 0,
    DmaRegister.PAD_BOTTOM: 0,
    DmaRegister.PAD_RIGHT: 0,
    DmaRegister.PAD_LEFT: 0,
    DmaRegister.TWO_DIMENSIONS: 1,
    DmaRegister.TARGET_TYPE: 0,
    DmaRegister.TARGET_SHORT_STEP: 4,
    DmaRegister.TARGET_LONG_STEP: 4,
}
"""The settings for a matrix in RAM to become consecutive words. Only they are simulated."""
