"""What instructions and library calls cost on the host, a cv32e40p running GCC 12's `-O2` code.

The figures were measured on the SoC's RTL. A fraction is a mean over the layouts that GCC picks.
"""

from __future__ import annotations

from tvm_cgra.host.scalars import ScalarType

REGISTER_ACCESS = 3
LOAD_USE_STALL = 1
TAKEN_BRANCH = 3
UNTAKEN_BRANCH = 1
LIKELY_BRANCH = 1.5
"""Into the first arm of an `if`, which the compiler usually lays out next."""
SELECT = 3.0
"""RV32IMC has no conditional move, so a minimum or a select is a branch around a move."""
LOOP_ALIGNMENT = 0.5
"""The padding before a loop's first instruction."""
KEPT_COUNTER = 0.5
"""A loop with a run-time extent ends on a pointer only where the compiler can bound it."""
CALL = 8.0
"""Calling the kernel and returning."""

USABLE_REGISTERS = 28
SCRATCH_REGISTERS = 15
"""Those that a function may use without saving them."""
REORDERED_STORES = 6
"""About how far into a run of loads and stores the scheduler keeps the loads ahead."""
IMMEDIATES = range(-2048, 2048)

_WORD_BITS = 32
_TYPICAL_DIVISOR = 16
_LONG_DIVISION = 200
_LONG_OPERATIONS = {"Add": 4, "Sub": 4, "Mul": 10, "LShift": 5, "RShift": 5}

# libgcc's and picolibc's software floating point, in single and double precision.
_FLOAT_OPERATIONS = {
    "Add": (86, 111),
    "Sub": (88, 113),
    "Mul": (117, 213),
    "Div": (190, 377),
    "compare": (35, 36),
    "from integer": (79, 58),
    "to integer": (19, 22),
    "from float": (48, 29),
    "fabs": (2, 2),
    "isnan": (20, 24),
    "sqrt": (345, 1000),
    "floor": (40, 50),
    "ceil": (40, 50),
}
_OTHER_FLOAT_FUNCTION = (2400, 3700)


def words(kind: ScalarType) -> int:
    return -(-kind.bits // _WORD_BITS)


def constant(value: int) -> int:
    """Putting a constant in a register."""
    if value == 0:
        return 0
    return 1 if value in IMMEDIATES or value % len(IMMEDIATES) == 0 else 2


def integer_operation(name: str, kind: ScalarType) -> int:
    return 1 if words(kind) == 1 else _LONG_OPERATIONS.get(name, 2)


def shifts_and_adds(factor: int) -> int | None:
    """The instructions that GCC multiplies by a constant with, or None where it uses `mul`."""
    size = abs(factor)
    odd = size // (size & -size)
    signed_digits = ((3 * odd ^ odd) >> 1).bit_count()
    count = 2 * (signed_digits - 1) + (odd != size) + (factor < 0 and signed_digits == 1)
    return count if count <= 4 else None


def division(divisor: int | None, kind: ScalarType) -> int:
    """The divider takes a cycle for each leading zero of the divisor."""
    if words(kind) > 1:
        return _LONG_DIVISION
    return 3 + _WORD_BITS - (divisor or _TYPICAL_DIVISOR).bit_length()


def float_operation(name: str, kind: ScalarType) -> int:
    return _FLOAT_OPERATIONS.get(name, _OTHER_FLOAT_FUNCTION)[words(kind) - 1]
