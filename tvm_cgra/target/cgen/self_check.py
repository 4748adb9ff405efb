"""main.c: an X-HEEP application that calls the kernel once and checks every buffer.

Operands may fill most of the RAM, so they are generated and compared by checksum, not stored.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from tvm import ir, tirx

from tvm_cgra.fabric.device import WORD_BYTES
from tvm_cgra.host import Executable, Inputs, bind_arguments, exact_arithmetic
from tvm_cgra.host.elements import numpy_type
from tvm_cgra.host.scalars import ScalarType, cast, type_of
from tvm_cgra.ir.visit import dtype_of, find_all
from tvm_cgra.target.cgen.expressions import ExpressionPrinter, float_literal, integer_literal
from tvm_cgra.target.cgen.memory import Pool
from tvm_cgra.target.cgen.names import Names
from tvm_cgra.target.cgen.prelude import Prelude
from tvm_cgra.target.cgen.program import FlatProgram, Slot
from tvm_cgra.target.cgen.source import NOTICE, interleaved_macro, paragraphs, placement, word_array

_MULTIPLIER = 0x9E3779B1
_STORED_BYTES = 64
"""Operands up to this size are stored as they are."""
_MOST_SUMS = 32
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
"""For each element, as a share of the buffer's largest."""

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


def self_check(program: FlatProgram, sample: Inputs, reference: Executable) -> str:
    """The text of main.c, which expects what `reference`, an earlier stage, computes.

    Sizes, scalars and the buffers that subscripts or loop bounds depend on are those of `sample`.
    """
    arguments = bind_arguments(program.source, sample)
    sizes = arguments.sizes
    layout, memory = program.memory_map(sizes), program.device.memory
    prelude = Prelude(program.device)
    steering = _steering_variables(program.body)
    arrays, fills, operands = [], [], []
    inputs: dict[Slot, np.ndarray] = {}

    def define(name: str, size: int, address: int, contents: bytes = b"") -> None:
        where = placement(memory, interleaved=address >= memory.interleaved_base)
        arrays.append(word_array(name, size, where, contents))
        operands.append(f"(void *){name}")

    for number, slot in enumerate(program.slots, 1):
        if slot.parameter.static_data is not None:
            continue
        name, data = _name(slot), arguments.memory[slot.parameter.key]
        if not slot.parameter.is_buffer:
            operands.append(_scalar(dtype_of(slot.var), data))
            continue
        words = np.zeros(max(1, -(-data.size // WORD_BYTES)), np.uint32)
        if slot.parameter.is_result or slot.var in steering or data.size <= _STORED_BYTES:
            words.view(np.uint8)[: data.size] = data
            define(name, data.size, layout.addresses[slot.var], data.tobytes())
        else:
            pattern = _Pattern.of(type_of(slot.parameter.var), data)
            seed = number * _MULTIPLIER & 0xFFFFFFFF
            words = pattern.words(words.size, seed)
            define(name, data.size, layout.addresses[slot.var])
            masks = f"{pattern.keep:#x}ull, {pattern.set:#x}ull"
            fills.append(f"cgra_fill({name}, {words.size}, {seed:#x}u, {masks});")
        operands += [integer_literal(sizes[var], dtype_of(var)) for var in slot.sizes]
        arguments.memory[slot.parameter.key] = words.view(np.uint8)[: data.size]
        inputs[slot] = words
    if program.workspace_parts:
        address = layout.pool_addresses[Pool.WORKSPACE]
        define("cgra_workspace", layout.run_time_workspace_bytes, address)

    before = {slot: _checksum(words) for slot, words in inputs.items()}
    reference.call(arguments)
    checks, float_checks = [], []
    for slot, words in inputs.items():
        after, key = _checksum(words), slot.parameter.key
        test = f"cgra_has_checksum({_name(slot)}, {words.size}, {after:#x}u)"
        if type_of(slot.parameter.var).is_float and after != before[slot]:
            definitions, test = _float_check(slot, arguments.memory[key], prelude)
            float_checks.append(definitions)
        checks.append(f'cgra_failures += cgra_report("{key}", {test});')

    main = _main(program, prelude, fills, operands, checks)
    return paragraphs(
        f'{NOTICE}\n#include <stdio.h>\n\n#include "{program.name}.h"',
        prelude.text(),
        interleaved_macro(memory),
        "\n".join(arrays),
        _CHECKSUM,
        _SUMS if float_checks else "",
        *float_checks,
        main,
    )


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


def _name(slot: Slot) -> str:
    return f"cgra_{slot.parameter.key}"


def _scalar(dtype: str, data: np.ndarray) -> str:
    value = data.view(dtype)[0]
    if "float" in dtype:
        return float_literal(float(value), dtype)
    return integer_literal(int(value), dtype)


def _scramble(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> 15)) * np.uint32(_MULTIPLIER)
    return words ^ (words >> 15)


def _checksum(words: np.ndarray) -> int:
    return int(_scramble(words + np.arange(words.size, dtype=np.uint32)).sum(dtype=np.uint32))


def _float_check(slot: Slot, expected: np.ndarray, prelude: Prelude) -> tuple[str, str]:
    """The definitions for, and the call of, a comparison within a tolerance."""
    name, kind = _name(slot), type_of(slot.parameter.var)
    values = expected.view(numpy_type(kind)).astype(np.float64)
    is_finite = np.isfinite(values)
    values[~is_finite] = 0
    run = -(-values.size // _MOST_SUMS)
    sums = np.add.reduceat(values, np.arange(0, values.size, run))
    tolerance = _TOLERANCES[kind.name] * math.sqrt(run) * float(np.abs(values).max())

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


def _steering_variables(body: tirx.Stmt) -> set[tirx.Var]:
    """The variables and buffers whose values reach a subscript or decide how long a loop runs."""
    sources: dict[tirx.Var, list[ir.Expr]] = {}
    pending = [load.indices for load in find_all(body, ir.TensorLoad)]
    for stmt in find_all(body, tirx.Stmt):
        match stmt:
            case tirx.BufferStore():
                pending.append(stmt.indices)
                sources.setdefault(stmt.buffer, []).append(stmt.value)
            case tirx.Bind():
                sources.setdefault(stmt.var, []).append(stmt.value)
            case tirx.For():
                pending.append([stmt.min, stmt.extent, stmt.step])
            case tirx.While():
                pending.append(stmt.condition)
            case tirx.IfThenElse():
                for store in find_all(stmt, tirx.BufferStore):
                    sources.setdefault(store.buffer, []).append(stmt.condition)
    steering: set[tirx.Var] = set()
    while pending:
        found = set(find_all(pending, tirx.Var)) - steering
        steering |= found
        pending = [value for var in found for value in sources.get(var, ())]
    return steering
