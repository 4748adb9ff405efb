"""Narrow products, from MLIR to the simulator, against numpy."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.fabric import array
from support.native import run_natively
from support.products import Case, bits_of, limits_of

import tvm_cgra
from tvm_cgra import host
from tvm_cgra.schedules import Plan

BENCHMARKS = Path(__file__).parents[2] / "examples" / "benchmarks"
PAIRS = Plan(2, 2, "diagonals", per_word=2)
TRIPLES = replace(PAIRS, per_word=3)


def check_everywhere(case, kernel):
    """At the extremes, and with the operands at every distance from a word boundary."""
    for a, b in product(limits_of(case.a), limits_of(case.b)):
        case.check(kernel, case.inputs(a, b))
    starts = (range(0, 4, max(1, bits_of(kind) // 8)) for kind in (case.a, case.b))
    for a, b in product(*starts):
        case.check(kernel, addresses={"arg0": 0x38000 + a, "arg1": 0x3C000 + b})


@pytest.mark.parametrize(
    ("case", "plan"),
    [
        (Case("s8", "s8", 7, 9, 31), PAIRS),
        (Case("u8", "u8", 7, 9, 31, "b", alpha=-3, beta=2), replace(PAIRS, order="cyclic")),
        (Case("u8", "s8", 9, 5, 32, "a", window=True), replace(PAIRS, transposed=True)),
        (Case("s8", "u8", 5, 6, 27), replace(PAIRS, packer="host")),
        (Case("s4", "u8", 9, 7, 29, "ab"), replace(PAIRS, order="tiles", rows=3, columns=1)),
        (Case("s4", "s4", 19, 5, 71, window=True), TRIPLES),
        (Case("u4", "u4", 5, 18, 48, "a"), replace(TRIPLES, order="cyclic")),
        (Case("u4", "s4", 7, 7, 101), replace(TRIPLES, a_words=20, b_words=45)),
        (Case("u8", "u8", 7, 6, 61), replace(PAIRS, a_words=15, b_words=40)),
        (Case("s16", "u16", 7, 9, 15, alpha=5), Plan(2, 2, "diagonals", epilogue="fabric")),
        (Case("s16", "s8", 6, 5, 17, "b"), Plan(2, 2, "cyclic")),
        (Case("s4", "s32", 5, 7, 27), Plan(2, 2, "diagonals")),
        (Case("s32", "u8", 5, 7, 27, "b"), Plan(2, 2, "diagonals")),
    ],
    ids=lambda value: f"{value.a}x{value.b}" if isinstance(value, Case) else value.order,
)
def test_plans_are_exact(case, plan):
    check_everywhere(case, case.compile(plan))


@pytest.mark.parametrize(("kind", "plan"), [("u8", PAIRS), ("s4", TRIPLES)])
def test_sizes_known_at_run_time(kind, plan):
    case = Case(kind, kind, 0, 0, 0, "b", window=True, dynamic=True)
    kernel = case.compile(replace(plan, a_words=64, b_words=64))
    for m, n, k in [(1, 1, 1), (3, 2, 0), (9, 11, 23), (10, 3, 24), (5, 4, 49), (3, 3, 301)]:
        replace(case, m=m, n=n, k=k).check(kernel, addresses={"arg0": 0x38001, "arg1": 0x3C003})


@pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])
def test_named_schedules(schedule):
    case = Case("u4", "s8", 7, 6, 33, beta=3)
    check_everywhere(case, case.compile(schedule=schedule))


def test_a_small_fabric_gets_a_plan_that_maps():
    case = Case("u8", "s8", 5, 6, 41)
    case.check(case.compile(target=array(2, 2)))
    case.check(case.compile(Plan(1, 1, "diagonals", per_word=2), target=array(2, 2)))


def test_every_stage_runs_on_llvm():
    case = Case("u8", "u8", 5, 7, 29)
    inputs, stages = case.inputs(), dict(case.compile(PAIRS).build.stages)
    del stages["driver"]
    for stage in stages.values():
        np.testing.assert_array_equal(host.run(stage, inputs)["arg2"], case.expected(inputs))


def test_the_c_is_exact_when_called_twice():
    case = Case("s4", "u4", 5, 7, 57)
    build, inputs = case.compile(TRIPLES).build, case.inputs()
    outputs = run_natively(build.lowered, build.device, inputs, calls=2)
    np.testing.assert_array_equal(outputs["arg2"], case.expected(inputs))


@pytest.mark.parametrize(
    ("kinds", "plan", "message"),
    [
        (("s16", "s4"), PAIRS, "no room for 2 products of int16 and int4"),
        (("u8", "s4"), TRIPLES, "no room for 3 products of uint8 and int4"),
        (("s8", "s8"), replace(PAIRS, epilogue="fabric"), "take 24 PEs, and strela has 16"),
    ],
)
def test_plans_that_cannot_work_are_refused(kinds, plan, message):
    with pytest.raises(tvm_cgra.ScheduleError, match=message):
        Case(*kinds, 4, 4, 8).compile(plan)


def test_narrow_operands_are_faster_than_words():
    cycles = {
        bits: tvm_cgra.compile(
            tvm_cgra.import_file(BENCHMARKS / f"mm_i{bits}.mlir")
        ).report.cycles.total
        for bits in (4, 8, 16)
    }
    assert cycles[4] <= cycles[8] <= 105_000
    assert cycles[16] <= 1.25 * Case("s32", "s32", 64, 64, 128).compile().report.cycles.total


def test_an_elementwise_nest_streams_narrow_elements():
    func = tvm_cgra.import_text("""
func.func @dequantise(%Q: memref<21x63xi8>, %zero: memref<63xi16>, %X: memref<21x63xi32>) {
  affine.for %i = 0 to 21 {
    affine.for %j = 0 to 63 {
      %q = affine.load %Q[%i, %j] : memref<21x63xi8>
      %z = affine.load %zero[%j] : memref<63xi16>
      %wide = arith.extui %q : i8 to i32
      %offset = arith.extsi %z : i16 to i32
      %x = arith.subi %wide, %offset : i32
      affine.store %x, %X[%i, %j] : memref<21x63xi32>
    }
  }
  return
}""")
    generator = np.random.default_rng(0)
    q, zero = generator.integers(0, 256, (21, 63), "u1"), generator.integers(-999, 999, 63, "i2")
    for stage_rows in (False, True):
        sch, x = tvm_cgra.create_schedule(func), np.zeros((21, 63), "i4")
        tvm_cgra.schedules.stream_elementwise(sch, "map0", stage_rows=stage_rows)
        tvm_cgra.compile(func, schedule=sch)(q, zero, x)
        np.testing.assert_array_equal(x, q.astype("i4") - zero)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("layout", "at"),
    [("strided<[201, 67, 1], offset: 5>", "%k"), ("strided<[400, 130, 2], offset: ?>", "60 - %k")],
)
def test_batches_strided_layouts_and_reversed_sums(bits, layout, at):
    a, b = f"memref<2x3x61xi{bits}, {layout}>", f"memref<2x61x9xi{bits}>"
    func = tvm_cgra.import_text(f"""
func.func @batched(%A: {a}, %B: {b}, %C: memref<2x3x9xi32>) {{
  affine.parallel (%n, %i, %j) = (0, 0, 0) to (2, 3, 9) {{
    affine.for %k = 0 to 61 {{
      %a = affine.load %A[%n, %i, {at}] : {a}
      %b = affine.load %B[%n, %k, %j] : {b}
      %x = arith.extsi %a : i{bits} to i32
      %y = arith.extsi %b : i{bits} to i32
      %term = arith.muli %x, %y : i32
      %sum = affine.load %C[%n, %i, %j] : memref<2x3x9xi32>
      %new = arith.addi %sum, %term : i32
      affine.store %new, %C[%n, %i, %j] : memref<2x3x9xi32>
    }}
  }}
  return
}}""")
    sch = tvm_cgra.create_schedule(func)
    tvm_cgra.schedules.stream_product(sch, "product0", TRIPLES if bits == 4 else PAIRS)
    generator = np.random.default_rng(0)
    x, y = (generator.integers(-8, 8, shape, "i1") for shape in ((2, 3, 61), (2, 61, 9)))
    c = np.zeros((2, 3, 9), "i4")
    tvm_cgra.compile(func, schedule=sch)(x, y, c)
    np.testing.assert_array_equal(c, (x if at == "%k" else x[..., ::-1]).astype("i4") @ y)


@pytest.mark.parametrize(("kind", "plan"), [("u8", PAIRS), ("s4", TRIPLES)])
def test_sums_longer_than_a_stream(kind, plan):
    case = Case(kind, kind, 3, 5, 50_001)
    case.check(case.compile(replace(plan, depth=10**6, a_words=40_000, b_words=40_000)))


def test_rows_that_join_into_one_odd_stream_keep_their_last_element():
    case = Case("s16", "s16", 10, 4, 15)
    case.check(case.compile(Plan(2, 2, "diagonals")))
