"""Deciding whether two runs agree."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tvm_cgra.errors import VerificationError
from tvm_cgra.host.elements import bit_chunks

TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "float16": 2.0**-6, "bfloat16": 2.0**-4}
"""The error allowed in a float, as a share of its magnitude plus the array's typical one."""
_FEW_ELEMENTS = 16


def check_equal(
    expected: Mapping[str, np.ndarray],
    actual: Mapping[str, np.ndarray],
    what: str,
    mantissa_bits: int | None = None,
) -> None:
    """Raise a `VerificationError` that names the first wrong element of `what`'s outputs.

    Give `mantissa_bits` if `what` cuts the factors of its float products to so many bits.
    """
    least_tolerance = 0.0 if mantissa_bits is None else 2.0 ** (3 - mantissa_bits)
    for key, wanted in expected.items():
        if key not in actual:
            raise VerificationError(f"{what} gives no {key}")
        wanted, got = np.asarray(wanted), np.asarray(actual[key])
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            raise VerificationError(
                f"{what} gives {key} as {got.dtype} {got.shape}, "
                f"but the reference gives {wanted.dtype} {wanted.shape}"
            )
        wrong = _wrong_elements(np.ravel(wanted), np.ravel(got), least_tolerance)
        if wrong.size:
            index = tuple(map(int, np.unravel_index(wrong[0], wanted.shape)))
            raise VerificationError(
                f"{what} differs from the reference: {key}{list(index) if index else ''} is "
                f"{got[index]!s}, expected {wanted[index]!s} "
                f"({wrong.size:,} of {wanted.size:,} elements differ)"
            )


def _wrong_elements(expected: np.ndarray, actual: np.ndarray, least_tolerance: float) -> np.ndarray:
    differing, neighbours = [], []
    for (piece, wanted), (_, got) in zip(bit_chunks(expected), bit_chunks(actual), strict=True):
        if (places := np.flatnonzero(wanted != got)).size:
            differing.append(places + piece.start)
            neighbours.append(expected[piece])
    if not differing:
        return np.empty(0, np.int64)
    places = np.concatenate(differing)
    tolerance = TOLERANCES.get(expected.dtype.name)
    if tolerance is None:
        return places
    tolerance = max(tolerance, least_tolerance)
    with np.errstate(invalid="ignore", over="ignore"):
        wanted, got = expected[places].astype(np.float64), actual[places].astype(np.float64)
        # A sum that cancels is as inexact as its neighbours that do not. A lone sum has no
        # neighbours to ask, so its terms are taken to be near 1.
        floor = 1.0 if expected.size < _FEW_ELEMENTS else 0.0
        typical = max(_typical(wanted), _typical(np.concatenate(neighbours)), floor)
        is_close = np.isfinite(wanted) & (abs(got - wanted) <= tolerance * (abs(wanted) + typical))
    return places[~(is_close | (np.isnan(wanted) & np.isnan(got)))]


def _typical(values: np.ndarray) -> float:
    """Three times the median magnitude, which a few huge values do not inflate."""
    magnitudes = abs(values.astype(np.float64))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return 3 * float(np.median(magnitudes)) if magnitudes.size else 0.0
