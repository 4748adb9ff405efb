"""Products tensorized onto the DPAS built-ins compute what their loops do."""

import itertools

import numpy as np
import pytest
from support.mma import (
    DPAS_ROWS,
    expected_product,
    limits,
    matmul,
    random_array,
    random_inputs,
)
from tvm import s_tir, te
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.analysis import isolate_products
from tvm_cgra.errors import ScheduleError
from tvm_cgra.import_mlir import import_text
from tvm_cgra.ir.visit import find_all, same
from tvm_cgra.schedules.dpas import apply_dpas, dpas_intrinsics, tensorize_dpas
from tvm_cgra.target.legality import table_for

SIMD16 = table_for("dpas-simd16")
S8_S8 = "__builtin_IB_sub_group16_idpas_s8_s8_8_"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def tensorized(func, table=SIMD16, block="product"):
    sch = s_tir.Schedule(func)
    names = tensorize_dpas(sch, sch.get_sblock(block), table)
    result = apply_dpas(sch.mod["main"])
    blocks = [block.name_hint for block in find_all(result, s_tir.SBlock)]
    assert names == [name for name in blocks if name.startswith("__builtin")]
    assert block not in blocks
    return result


def assert_same_results(func, *arguments, block="product"):
    inputs = {f"arg{position}": value for position, value in enumerate(arguments)}
    wanted, actual = host.run(func, inputs), host.run(tensorized(func, block=block), inputs)
    for key in wanted:
        np.testing.assert_array_equal(actual[key], wanted[key])


@pytest.mark.parametrize(("table", "row"), DPAS_ROWS.values(), ids=DPAS_ROWS)
def test_every_row_on_odd_sizes_and_at_the_extremes(table, row, rng):
    m, n, k = 11, 19, row.k + 3
    func = matmul(m, n, k, row.a, row.b, row.accumulator, signless=True)
    run = host.Executable(tensorized(func, table))
    inputs = random_inputs(rng, row, m, n, k)
    cases = [inputs]
    if row.accumulator == "int32":
        for a, b, c in itertools.product(limits(row.a), limits(row.b), limits("int32")):
            fills = zip(inputs.items(), (a, b, c), strict=True)
            cases.append({key: np.full_like(array, value) for (key, array), value in fills})
    for case in cases:
        np.testing.assert_array_equal(run(case)["arg2"], expected_product(row, *case.values()))
    if row.a != "tf32":
        np.testing.assert_array_equal(run(inputs)["arg2"], host.run(func, inputs)["arg2"])


@pytest.mark.parametrize(
    ("m", "heights"),
    [(1, "1"), (2, "2"), (3, "4"), (5, "8"), (8, "8"), (9, "81"), (18, "82"), (13, "8")],
)
def test_left_over_rows_take_the_shortest_built_in_that_holds_them(m, heights, rng):
    func = matmul(m, 3, 2, "int8", "int8", "int32")
    sch = s_tir.Schedule(func)
    assert tensorize_dpas(sch, sch.get_sblock("product"), SIMD16) == [S8_S8 + h for h in heights]
    a, b = random_array(rng, "int8", (m, 2)), random_array(rng, "int8", (2, 3))
    assert_same_results(func, a, b, random_array(rng, "int32", (m, 3)))


@pytest.mark.parametrize("sizes", [(1, 1, 1), (4, 1, 40), (3, 4, 0)])
def test_unit_and_empty_axes(sizes, rng):
    func = matmul(*sizes, "int8", "int8", "int32")
    assert_same_results(func, *random_inputs(rng, SIMD16.rows[0], *sizes).values())


def test_batches_transposes_offsets_and_a_scale(rng):
    @T.prim_func(s_tir=True)
    def func(
        A: T.Buffer((2, 40, 12), "int8"),
        B: T.Buffer((800,), "uint8"),
        C: T.Buffer((20, 2, 11), "int32"),
        alpha: T.int32,
    ):
        for j, b, i in T.grid(18, 2, 9):
            with T.sblock("product_init"):
                vb, vi, vj = T.axis.remap("SSS", [b, i, j])
                C[vj + 1, vb, vi + 2] = C[vj + 1, vb, vi + 2] * 3
        for k, b, j, i in T.grid(35, 2, 18, 9):
            with T.sblock("product"):
                vb, vi, vj, vk = T.axis.remap("SSSR", [b, i, j, k])
                C[vj + 1, vb, vi + 2] += (
                    T.cast(B[vj * 41 + vk + 5], "int32")
                    * alpha
                    * T.cast(A[vb, 39 - vk, vi + 3], "int32")
                )

    arrays = [
        random_array(rng, str(p.ty.dtype), list(map(int, p.ty.shape))) for p in func.params[:3]
    ]
    assert_same_results(func, *arrays, 2_000_000_011)


def test_run_time_sizes_and_strides(rng):
    @T.prim_func(s_tir=True)
    def func(
        A: T.Buffer((900,), "int8"),
        C: T.Buffer((900,), "int32"),
        m: T.int32,
        k: T.int32,
        ld: T.int32,
    ):
        for i, j, r in T.grid(m, m, k):
            with T.sblock("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, r])
                C[vi * ld + vj] += T.cast(A[vi * ld + vk], "int32") * T.cast(
                    A[vj * ld + vk], "int32"
                )

    a, c = random_array(rng, "int8", 900), random_array(rng, "int32", 900)
    reference, run = host.Executable(func), host.Executable(tensorized(func))
    for m, k in [(17, 33), (1, 1), (8, 32), (0, 5), (5, 0), (-3, 4)]:
        inputs = {"arg0": a, "arg1": c, "arg2": m, "arg3": k, "arg4": 40}
        np.testing.assert_array_equal(run(inputs)["arg1"], reference(inputs)["arg1"])


def test_a_matrix_vector_product_from_te_with_an_init_and_64_bit_indices(rng):
    m, k = T.int64(10), T.int64(37)
    a, x = te.placeholder((m, k), "int8"), te.placeholder((k,), "uint8")
    r = te.reduce_axis((T.int64(0), k))
    y = te.compute((m,), lambda i: te.sum(a[i, r].astype("int32") * x[r].astype("int32"), r), "y")
    arrays = random_array(rng, "int8", (10, 37)), random_array(rng, "uint8", 37)
    assert_same_results(te.create_prim_func([a, x, y]), *arrays, np.ones(10, "int32"), block="y")


@pytest.mark.parametrize("row", [row for row in SIMD16.rows if "float" in row.accumulator])
def test_padding_leaves_an_infinity_infinite(row, rng):
    inputs = {key: abs(array) for key, array in random_inputs(rng, row, 3, 5, 7).items()}
    inputs["arg0"][2, 6] = inputs["arg1"][6, 4] = np.inf
    func = tensorized(matmul(3, 5, 7, row.a, row.b, row.accumulator))
    result = host.run(func, inputs)["arg2"].astype("float32")
    assert np.isposinf(result[2]).all() and np.isposinf(result[:, 4]).all()
    assert np.isfinite(result[:2, :4]).all()


def gemm_mlir(row, size):
    """C = 3 * A * transpose(B) + 2 * C, as MLIR spells a row's types."""
    names = {"tf32": "f32", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
    a, b, c = (names.get(t) or f"i{t.split('int')[1]}" for t in (row.a, row.b, row.accumulator))
    kind, point = ("i", "") if c == "i32" else ("f", ".0")

    def widened(value, stored, element):
        extend = "extf" if point else "extui" if element.startswith("u") else "extsi"
        return f"arith.{'bitcast' if stored == c else extend} {value} : {stored} to {c}"

    of_a, of_b, of_c = f"memref<{size}x70x{a}>", f"memref<19x70x{b}>", f"memref<{size}x19x{c}>"
    return f"""
    func.func @gemm(%A: {of_a}, %B: {of_b}, %C: {of_c}) {{
      %zero = arith.constant 0 : index
      %m = memref.dim %C, %zero : {of_c}
      %alpha = arith.constant 3{point} : {c}
      %beta = arith.constant 2{point} : {c}
      affine.for %i = 0 to %m {{
        affine.for %j = 0 to 19 {{
          %old = affine.load %C[%i, %j] : {of_c}
          %start = arith.mul{kind} %old, %beta : {c}
          %sum = affine.for %k = 0 to 70 iter_args(%partial = %start) -> {c} {{
            %a = affine.load %A[%i, %k] : {of_a}
            %b = affine.load %B[%j, %k] : {of_b}
            %x = {widened("%a", a, row.a)}
            %y = {widened("%b", b, row.b)}
            %scaled = arith.mul{kind} %alpha, %x : {c}
            %term = arith.mul{kind} %scaled, %y : {c}
            %next = arith.add{kind} %partial, %term : {c}
            affine.yield %next : {c}
          }}
          affine.store %sum, %C[%i, %j] : {of_c}
        }}
      }}
      return
    }}"""


@pytest.mark.parametrize("size", ["9", "?"])
@pytest.mark.parametrize("row", SIMD16.rows, ids=lambda row: row.name)
def test_every_row_from_mlir_passes_verification(row, size):
    func = import_text(gemm_mlir(row, size))
    isolation = isolate_products(func)
    [product] = isolation.products
    sch = s_tir.Schedule(isolation.func)
    intrinsic, *_ = dpas_intrinsics(sch.get(sch.get_sblock(product.block)), SIMD16)
    assert intrinsic.row == row
    run = host.Executable(tensorized(isolation.func, block=product.block))
    reference = host.Reference(func)
    for inputs in host.sample_inputs(func, reference=reference):
        host.check_equal(reference(inputs), run(inputs), "dpas", intrinsic.mantissa_bits)


def test_a_small_scale_keeps_a_float16_sum_finite(rng):
    @T.prim_func(s_tir=True)
    def func(A: T.Buffer((3, 99), "float16"), C: T.Buffer((3, 3), "float16"), alpha: T.float16):
        for i, j, k in T.grid(3, 3, 99):
            with T.sblock("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] += alpha * A[vi, vk] * A[vj, vk]

    a = rng.uniform(100, 200, (3, 99)).astype("float16")
    assert_same_results(func, a, np.ones((3, 3), "float16"), 0.001)


def test_only_float32_operands_lose_mantissa_bits():
    for element, bits in [("float32", 10), ("float16", None)]:
        sch = s_tir.Schedule(matmul(8, 8, 8, element, element, "float32"))
        [intrinsic] = dpas_intrinsics(sch.get(sch.get_sblock("product")), SIMD16)
        assert intrinsic.mantissa_bits == bits


def test_a_trace_replays_from_json():
    func = matmul(9, 5, 7, "int8", "uint8", "int32")
    sch, replayed = s_tir.Schedule(func), s_tir.Schedule(func)
    tensorize_dpas(sch, sch.get_sblock("product"), SIMD16)
    s_tir.schedule.Trace.apply_json_to_schedule(sch.trace.as_json(), replayed)
    assert same(apply_dpas(replayed.mod["main"]), tensorized(func))


def test_the_pass_leaves_other_products_alone():
    func = matmul(9, 5, 7, "int8", "uint8", "int32")
    assert same(apply_dpas(func), func)


@pytest.mark.parametrize(
    ("target", "types", "reason"),
    [
        (
            "dpas-simd16",
            ("int32", "int32", "int32"),
            "A is int32, but .* int8, uint8, int4 or uint4",
        ),
        ("dpas-simd16", ("int8", "int4", "int32"), "B is int4, but .* takes int8 or uint8"),
        ("dpas-simd8", ("float32",) * 3, "A is float32, but .* takes float16 or bfloat16"),
        ("dpas-simd8", ("float16",) * 3, "the accumulator is float16, but"),
        ("cgra", ("int32",) * 3, "the cgra target has no DPAS built-ins"),
    ],
)
def test_a_refusal_gives_the_diagnosis_and_changes_nothing(target, types, reason):
    func = matmul(4, 4, 4, *types)
    sch = s_tir.Schedule(func)
    block = sch.get_sblock("product")
    with pytest.raises(ScheduleError, match=reason):
        tensorize_dpas(sch, block, table_for(target))
    assert same(sch.mod["main"], func)
    assert len(sch.trace.insts) == 1


@pytest.mark.parametrize("split_first", [True, False])
def test_split_loops_are_refused(split_first):
    sch = s_tir.Schedule(matmul(9, 5, 7, "int8", "int8", "int32"))
    block = sch.get_sblock("product")
    if not split_first:
        tensorize_dpas(sch, block, SIMD16)
    sch.split(sch.get_loops(block)[0], [None, 2])
    with pytest.raises(ScheduleError, match="one loop for each of its axes"):
        tensorize_dpas(sch, block, SIMD16) if split_first else apply_dpas(sch.mod["main"])
