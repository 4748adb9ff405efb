"""How the values of each TensorIR type are held in numpy and in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tvm_cgra.errors import CgraError
from tvm_cgra.host.scalars import ScalarType, scalar_type

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_BFLOAT16_IN_FILES = np.dtype("V2")
_CHUNK = 1 << 17
"""Elements handled at a time, so that large arrays need no large temporaries."""


def numpy_type(kind: ScalarType) -> np.dtype:
    if kind.name == "bfloat16":
        return BFLOAT16
    return np.dtype(kind.name if kind.is_float else kind.carrier)


def convert(key: str, kind: ScalarType, value: Any, shape: Sequence[Any]) -> np.ndarray:
    """`value` as an array of `kind`, or of its twin of the other signedness."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise CgraError(f"{key} is not an array: {error}") from None
    if array.dtype == _BFLOAT16_IN_FILES and kind.name == "bfloat16":
        array = array.view(BFLOAT16)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    wanted = numpy_type(kind)
    is_twin = {array.dtype.kind, wanted.kind} == {"i", "u"} and array.itemsize == wanted.itemsize
    if not shape and array.ndim:
        raise CgraError(f"{key} must be a scalar, not an array of shape {array.shape}")
    if array.dtype == wanted or is_twin:
        _check_width(key, kind, array)
        return array
    if not shape:
        return _convert_scalar(key, kind, array)
    held = "" if wanted.name == kind.name else f" (held as {wanted.name})"
    raise CgraError(f"{key} must have type {kind.name}{held}, not {array.dtype}")


def _convert_scalar(key: str, kind: ScalarType, array: np.ndarray) -> np.ndarray:
    value = array.item()
    if kind.is_float and (array.dtype.kind in "iuf" or array.dtype == BFLOAT16):
        with np.errstate(over="ignore"):
            return array.astype(numpy_type(kind))
    if kind.is_float or not isinstance(value, int) or array.dtype.kind in "mM":
        raise CgraError(f"{key} must have type {kind.name}, not {array.dtype}")
    if not -(1 << (kind.bits - 1)) <= value < 1 << kind.bits:
        raise CgraError(f"{key} is {value}, which does not fit in {kind.name}")
    return np.array(kind.wrap(value), numpy_type(kind))


def _check_width(key: str, kind: ScalarType, array: np.ndarray) -> None:
    if not _has_spare_bits(kind) or not array.size:
        return
    least, greatest = _read_as(kind, array.dtype).limits
    for value in (int(array.min()), int(array.max())):
        if not least <= value <= greatest:
            raise CgraError(
                f"{key} holds {value}, but {kind.bits}-bit values given as {array.dtype} "
                f"must be from {least} to {greatest}"
            )


def _has_spare_bits(kind: ScalarType) -> bool:
    return not kind.is_float and kind.carrier != kind.name


def _read_as(kind: ScalarType, dtype: np.dtype) -> ScalarType:
    return scalar_type(f"{'u' if dtype.kind == 'u' else ''}int{kind.bits}")


def reread(kind: ScalarType, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The same bits as `dtype`, whose signedness decides how narrow integers are extended."""
    if not _has_spare_bits(kind):
        return array.view(dtype)
    spare = 8 * dtype.itemsize - kind.bits
    return np.asarray((array.view(dtype) << spare) >> spare)


def to_memory(kind: ScalarType, flat: np.ndarray) -> np.ndarray:
    """The bytes of a flat array; a view of it where the two agree."""
    if kind.is_packed:
        nibbles = np.pad(flat.view(np.uint8) & 0xF, (0, flat.size % 2))
        return nibbles[0::2] | (nibbles[1::2] << 4)
    return reread(kind, flat, numpy_type(kind)).view(np.uint8)


def from_memory(kind: ScalarType, dtype: np.dtype, memory: Any, count: int) -> np.ndarray:
    """The first `count` elements in a bytes-like object."""
    if kind.is_packed:
        packed = np.frombuffer(memory, np.uint8, (count + 1) // 2)
        flat = np.stack([packed, packed >> 4], axis=1).reshape(-1)[:count]
    else:
        flat = np.frombuffer(memory, np.uint8, count * dtype.itemsize).view(dtype)
    return reread(kind, flat, dtype)


def bit_chunks(array: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The elements in row-major order, a piece at a time, as unsigned integers."""
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    for start in range(0, bits.size, _CHUNK):
        piece = slice(start, start + _CHUNK)
        yield piece, bits[piece]


def copy_into_zeros(target: np.ndarray, source: np.ndarray) -> None:
    """Copy, without touching the pages of `target` that would stay zero."""
    if not (target.flags.c_contiguous and source.flags.c_contiguous):
        target[...] = source
        return
    flat = target.reshape(-1).view(f"u{target.itemsize}")
    for piece, bits in bit_chunks(source):
        if bits.max():
            flat[piece] = bits
