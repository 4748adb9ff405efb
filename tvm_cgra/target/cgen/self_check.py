"""main.c: an X-HEEP application that calls the kernel once and checks every buffer.

Operands may fill most of the RAM, so they are generated and compared by checksum, not stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from tvm import tirx

from tvm_cgra.fabric.device import WORD_BYTES
from tvm_cgra.host import Arguments, Inputs, Outputs, bind_arguments, exact_arithmetic, lower_blocks
from tvm_cgra.host.comparison import TOLERANCES
from tvm_cgra.host.elements import numpy_type, to_memory
from tvm_cgra.host.scalars import ScalarType, cast, type_of
from tvm_cgra.host.steering import Steering
from tvm_cgra.ir.visit import constant_of, dtype_of
from tvm_cgra.target.cgen.expressions import ExpressionPrinter, float_literal, integer_literal
from tvm_cgra.target.cgen.memory import MemoryMap, Pool
from tvm_cgra.target.cgen.names import Names
from tvm_cgra.target.cgen.prelude import Prelude, c_type
from tvm_cgra.target.cgen.program import FlatProgram, Slot
from tvm_cgra.target.cgen.source import NOTICE, interleaved_macro, paragraphs, placement, word_array

_MULTIPLIER = 0x9E3779B1
_STORED_BYTES = 64
"""Operands up to this size are stored as they are."""
_MOST_SUMS = 32
_MOST_BYTES_PAST_RAM = 8 << 20
"""A check that the device cannot link is still written up to this size, for use elsewhere."""

_CHECKSUM = f"""\
static inline uint32_t cgra_scramble(uint32_t word) {{
  word = (word ^ (word >> 15)) * {_MULTIPLIER:#x}u;
  return word ^ (word >> 15);
}}

/* Random bits, of which each pair of words keeps some and sets others. */
static inline void cgra_fill(uint32_t *words, uint32_t count, uint32_t seed, uint64_t keep,
                             uint64_t set) {{
  for (uint32_t odd = 0; odd < 2; ++odd, keep >>= 32, set >>= 32) {{
    for (uint32_t i = odd; i < count; i += 2) {{
      words[i] = (cgra_scramble(seed + i) & (uint32_t)keep) | (uint32_t)set;
    }}
  }}
}}

static inline bool cgra_has_checksum(const uint32_t *words, uint32_t count, uint32_t expected) {{
  uint32_t sum = 0;
  for (uint32_t i = 0; i < count; ++i) sum += cgra_scramble(words[i] + i);
  return sum == expected;
}}

static inline int cgra_report(const char *name, bool is_right) {{
  if (!is_right) printf("%s is wrong\\n", name);
  return !is_right;
}}"""

_SUMS = """\
/* The C library's functions and the order of additions may differ from the reference's. So each
   `run` of elements is added up and compared within a tolerance. NaN and infinity are counted. */
static bool cgra_has_sums(double (*element)(int32_t), int32_t count, int32_t run,
                          const double *sums, double tolerance, int32_t not_finite) {
  for (int32_t i = 0; i < count;) {
    double error = *sums++;
    for (const int32_t end = i + run; i < end && i < count; ++i) {
      const double value = element(i);
      if (__builtin_isfinite(value)) error -= value;
      else --not_finite;
    }
    if (__builtin_fabs(error) > tolerance) return false;
  }
  return not_finite == 0;
}"""


@dataclass(frozen=True)
class _Pattern:
    """Random bits that make valid elements: of each 64, those kept and those set."""

    keep: int
    set: int = 0

    @staticmethod
    def of(kind: ScalarType, sample: np.ndarray) -> _Pattern:
        dtype = numpy_type(kind)
        bits = 8 * dtype.itemsize
        each = ((1 << 64) - 1) // ((1 << bits) - 1)
        if not kind.is_float:
            is_whole = kind.is_packed or kind.bits == bits
            return _Pattern(each * ((1 << (bits if is_whole else kind.bits - kind.is_signed)) - 1))
        # From 0.5 to 2, and negative only where the sample shows that this is meaningful.
        mantissa = ml_dtypes.finfo(dtype).nmant
        sign = int(np.signbit(sample.view(dtype)).any()) << (bits - 1)
        half = int(np.array(0.5, dtype).view(f"u{dtype.itemsize}"))
        return _Pattern(each * (sign | (2 << mantissa) - 1), each * half)

    def words(self, count: int, seed: int) -> np.ndarray:
        keep, ones = (np.array([mask], "<u8").view("<u4") for mask in (self.keep, self.set))
        pairs = _scramble(np.arange(count + count % 2, dtype=np.uint32) + np.uint32(seed))
        return (pairs.reshape(-1, 2) & keep | ones).reshape(-1)[:count]


@dataclass(frozen=True, eq=False)
class _Array:
    """A buffer argument as main.c passes it."""

    slot: Slot
    size: int
    words: np.ndarray
    fill: str = ""
    """The statement that generates `words`. Without one, they are stored."""

    @property
    def name(self) -> str:
        return f"cgra_{self.slot.parameter.key}"

    @property
    def data(self) -> np.ndarray:
        return self.words.view(np.uint8)[: self.size]


def self_check(program: FlatProgram, sample: Inputs, reference: Callable[[Inputs], Outputs]) -> str:
    """The text of main.c, which expects what `reference` computes.

    Sizes, scalars and the buffers that subscripts or loop bounds depend on are those of `sample`.
    """
    arguments = bind_arguments(program.source, sample)
    layout = program.memory_map(arguments.sizes)
    if not layout.fits and layout.ram_needed > _MOST_BYTES_PAST_RAM:
        return _too_large(program, layout)
    arrays = _arrays(program, arguments)
    expected = _expected(program, sample, arguments, arrays, reference)

    prelude, memory = Prelude(program.device), program.device.memory

    def define(name: str, size: int, address: int, contents: bytes = b"") -> str:
        where = placement(memory, interleaved=address >= memory.interleaved_base)
        return word_array(name, size, where, contents)

    definitions, float_checks, checks = [], [], []
    for key, array in arrays.items():
        stored = b"" if array.fill else array.data.tobytes()
        definitions.append(define(array.name, array.size, layout.addresses[array.slot.var], stored))
        after = expected[key]
        test = f"cgra_has_checksum({array.name}, {array.words.size}, {_checksum(after.words):#x}u)"
        is_written = array.slot.parameter.is_result or not np.array_equal(after.data, array.data)
        if is_written and array.size and type_of(array.slot.parameter.var).is_float:
            needed, test = _float_check(after, prelude)
            float_checks.append(needed)
        checks.append(f'cgra_failures += cgra_report("{key}", {test});')

    operands = list(_operands(program, arguments, arrays))
    if program.workspace_parts:
        address = layout.pool_addresses[Pool.WORKSPACE]
        definitions.append(define("cgra_workspace", layout.run_time_workspace_bytes, address))
        operands.append("cgra_workspace")
    fills = [array.fill for array in arrays.values() if array.fill]
    main = _main(program, prelude, fills, operands, checks)
    return paragraphs(
        f'{NOTICE}\n#include <stdio.h>\n\n#include "{program.name}.h"',
        prelude.text(),
        interleaved_macro(memory),
        "\n".join(definitions),
        _CHECKSUM,
        _SUMS if float_checks else "",
        *float_checks,
        main,
    )


def _too_large(program: FlatProgram, layout: MemoryMap) -> str:
    reason = f"{program.name} needs {layout.ram_needed} bytes of RAM, of {layout.ram_available}"
    main = f'int main(void) {{\n  puts("FAIL: {reason}");\n  return 1;\n}}'
    return paragraphs(f"{NOTICE}\n#include <stdio.h>", main)


def _arrays(program: FlatProgram, arguments: Arguments) -> dict[str, _Array]:
    plain = lower_blocks(program.source)
    steering = Steering(plain).roles
    arrays = {}
    for number, (slot, var) in enumerate(zip(program.slots, plain.params, strict=True), 1):
        parameter = slot.parameter
        if not slot.is_array_argument:
            continue
        data, kind = arguments.memory[parameter.key], type_of(var)
        array = _Array(slot, data.size, np.zeros(max(1, -(-data.size // WORD_BYTES)), np.uint32))
        has_gaps = bool(var.ty.strides) or constant_of(var.ty.elem_offset) != 0
        if parameter.is_result or var in steering or has_gaps or data.size <= _STORED_BYTES:
            array.data[:] = data
        else:
            pattern, seed = _Pattern.of(kind, data), number * _MULTIPLIER & 0xFFFFFFFF
            array.words[:] = pattern.words(array.words.size, seed)
            masks = f"{pattern.keep:#x}ull, {pattern.set:#x}ull"
            fill = f"cgra_fill({array.name}, {array.words.size}, {seed:#x}u, {masks});"
            if kind.is_packed and np.size(arguments.outputs()[parameter.key]) % 2:
                array.data[-1] &= 0xF
                fill += f" ((uint8_t *){array.name})[{data.size - 1}] &= 0xf;"
            array = replace(array, fill=fill)
        arrays[parameter.key] = array
    return arrays


def _expected(
    program: FlatProgram,
    sample: Inputs,
    arguments: Arguments,
    arrays: dict[str, _Array],
    reference: Callable[[Inputs], Outputs],
) -> dict[str, _Array]:
    """`arrays` as a right call leaves them."""
    given = arguments.outputs({key: array.data for key, array in arrays.items()})
    inputs = {key: given.get(key, value) for key, value in sample.items()}
    outputs = reference(inputs)
    changed = {key: outputs.get(key, value) for key, value in inputs.items()}
    memory = bind_arguments(program.source, changed).memory
    expected = {key: replace(array, words=array.words.copy()) for key, array in arrays.items()}
    for key, array in expected.items():
        if array.slot.parameter.is_result:
            memory[key] = to_memory(type_of(array.slot.parameter.var), outputs[key].ravel())
        array.data[:] = memory[key]
    return expected


def _operands(
    program: FlatProgram, arguments: Arguments, arrays: dict[str, _Array]
) -> Iterator[str]:
    for slot in program.slots:
        key, dtype = slot.parameter.key, dtype_of(slot.var)
        if slot.is_array_argument:
            yield f"({c_type(dtype)} *){arrays[key].name}"
            yield from (integer_literal(arguments.sizes[var], dtype_of(var)) for var in slot.sizes)
        elif not slot.parameter.is_buffer:
            value = arguments.memory[key].view(dtype).item()
            yield (float_literal if "float" in dtype else integer_literal)(value, dtype)


def _main(
    program: FlatProgram, prelude: Prelude, fills: list[str], operands: list[str], checks: list[str]
) -> str:
    registers = program.device.registers
    now = f"(uint32_t){prelude.macro('CGRA_READ')}({prelude.register(registers.total_cycles)})"
    mode = prelude.register(registers.mode)
    lines = [
        *fills,
        f"{prelude.macro('CGRA_WRITE')}({mode}, {registers.ENABLE_COUNTERS}); /* Count cycles. */",
        f"const uint32_t cgra_start = {now};",
        f"{program.name}({', '.join(operands)});",
        f"const uint32_t cgra_cycles = {now} - cgra_start;",
        "int cgra_failures = 0;",
        *checks,
        'printf("%s\\ncycles %u\\n", cgra_failures ? "FAIL" : "PASS", (unsigned)cgra_cycles);',
        "return cgra_failures != 0;",
    ]
    return "\n".join(["int main(void) {", *(f"  {line}" for line in lines), "}"])


def _scramble(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> 15)) * np.uint32(_MULTIPLIER)
    return words ^ (words >> 15)


def _checksum(words: np.ndarray) -> int:
    return int(_scramble(words + np.arange(words.size, dtype=np.uint32)).sum(dtype=np.uint32))


def _float_check(expected: _Array, prelude: Prelude) -> tuple[str, str]:
    """The definitions for, and the call of, a comparison within a tolerance."""
    name, kind = expected.name, type_of(expected.slot.parameter.var)
    values = expected.data.view(numpy_type(kind)).astype(np.float64)
    is_finite = np.isfinite(values)
    values[~is_finite] = 0
    run = -(-values.size // _MOST_SUMS)
    sums = np.add.reduceat(values, np.arange(0, values.size, run))
    tolerance = TOLERANCES[kind.name] * math.sqrt(run) * float(np.abs(values).max())

    value = tirx.Var("value", kind.name)
    widen = exact_arithmetic(tirx.PrimFunc([value], tirx.Evaluate(cast("float64", value))))
    printer = ExpressionPrinter(prelude, Names())
    pointer = f"(const {prelude.element_type(kind.carrier)} *){name}"
    printer.names.bind(widen.params[0], f"({pointer})[i]")
    listed = "".join(f"  {float_literal(total, 'float64')},\n" for total in sums)
    definitions = (
        f"static double {name}_at(int32_t i) {{\n  return {printer(widen.body.value)};\n}}\n\n"
        f"static const double {name}_sums[] = {{\n{listed}}};"
    )
    limits = f"{tolerance:.3g}, {np.count_nonzero(~is_finite)}"
    return definitions, f"cgra_has_sums({name}_at, {values.size}, {run}, {name}_sums, {limits})"
