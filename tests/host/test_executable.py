"""Calling functions of every stage, and what is said about wrong arguments."""

import ml_dtypes
import numpy as np
import pytest
from tvm import s_tir, te, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.errors import CgraError
from tvm_cgra.ir.build import loop, sequence
from tvm_cgra.ir.signature import Parameter, with_bound_arguments, with_parameters
from tvm_cgra.ir.visit import find_all

RNG = np.random.default_rng(0)


def words(*shape):
    return RNG.integers(-(2**31), 2**31, shape, np.int32)


@T.prim_func(s_tir=True)
def gemm(
    A: T.Buffer((5, 7), "int32"),
    B: T.Buffer((7, 3), "int32"),
    C: T.Buffer((5, 3), "int32"),
    beta: T.int32,
):
    for i, j, k in T.grid(5, 3, 7):
        with T.sblock("product"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = C[vi, vj] * beta
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


def gemm_inputs(**changes):
    return {"arg0": words(5, 7), "arg1": words(7, 3), "arg2": words(5, 3), "arg3": -77, **changes}


def copier(source, target):
    rows, columns = source.ty.shape

    def row(i):
        return loop("j", columns, lambda j: tirx.BufferStore(target, source[i, j], [i, j]))

    return tirx.PrimFunc([source, target], loop("i", rows, row))


def test_a_scheduled_function_computes_the_same_and_leaves_its_inputs():
    sch = s_tir.Schedule(gemm)
    block = sch.get_sblock("product")
    i, j, k = sch.get_loops(block)
    sch.cache_read(block, 1, "global.bank0")
    outer, _ = sch.split(i, [None, 2])
    sch.parallel(outer)
    sch.unroll(j)
    sch.annotate(k, "pragma_unheard_of", 1)
    sch.annotate(j, "cgra.note", 3)
    inputs = gemm_inputs()
    before = inputs["arg2"].copy()
    for func in (gemm, sch.mod["main"]):
        outputs = host.run(func, inputs)
        assert list(outputs) == ["arg0", "arg1", "arg2"]
        np.testing.assert_array_equal(
            outputs["arg2"], before * -77 + inputs["arg0"] @ inputs["arg1"]
        )
    np.testing.assert_array_equal(inputs["arg2"], before)
    lowered = host.lower_blocks(sch.mod["main"])
    assert not find_all(lowered, s_tir.SBlock)
    assert any("cgra.note" in node.annotations for node in find_all(lowered, tirx.For))


def test_lowering_blocks_folds_no_floats_and_resolves_matched_buffers():
    @T.prim_func(s_tir=True)
    def func(A: T.Buffer((2, 4), "float32")):
        for i, _ in T.grid(2, 1):
            with T.sblock("row"):
                vi = T.axis.spatial(2, i)
                row = T.match_buffer(A[vi, 1:3], (2,), "float32", offset_factor=1)
                row[0] = T.Mul(row[1], T.float32(0))

    data = np.float32([[1, 1, np.nan, 1], [1, 1, 5, 1]])
    np.testing.assert_array_equal(host.run(func, {"arg0": data})["arg0"][:, 1], [np.nan, 0])


@pytest.mark.parametrize("size", [0, 3, 300])
def test_run_time_shapes_and_large_temporaries(size):
    n = te.var("n", "int64")
    x = te.placeholder((n, n), "int32")
    doubled = te.compute((n, n), lambda i, j: x[j, i] * 2)
    func = te.create_prim_func([x, te.compute((n, n), lambda i, j: doubled[i, j] + 1)])
    data = words(size, size)
    outputs = host.run(func, {"arg0": data, "arg1": words(size, size)})
    np.testing.assert_array_equal(outputs["arg1"], data.T * 2 + 1)
    with pytest.raises(CgraError, match=rf"arg1 must have shape \({size}, {size}\), not \(2, 2\)"):
        host.run(func, {"arg0": data, "arg1": words(2, 2)})


def test_results_static_data_and_temporaries_sized_in_a_loop():
    n, total = tirx.Var("n", "int32"), tirx.Var("total", "int32")
    table, out = tirx.decl_buffer([2], "int32"), tirx.decl_buffer([n + 1], "int32")

    def body(i):
        scratch = tirx.decl_buffer([i + 2000], "int32")
        return sequence(
            [
                tirx.AllocBuffer(scratch),
                tirx.Bind(total, scratch[i] + table[1]),
                tirx.BufferStore(table, total + 1, [1]),
                tirx.BufferStore(out, total, [i]),
            ]
        )

    data = np.int32([0, 40]).tobytes()
    parameters = [Parameter(n, "arg2"), Parameter(out, "result0"), Parameter(table, "table", data)]
    executable = host.Executable(with_parameters(tirx.PrimFunc([], loop("i", n, body)), parameters))
    for _ in range(2):
        assert {k: v.tolist() for k, v in executable({"arg2": 2}).items()} == {
            "result0": [40, 41, 0]
        }
    with pytest.raises(CgraError, match=r"result0 no valid layout: its shape would be \(-4\)"):
        executable({"arg2": -5})


def test_a_while_loop_tests_its_condition_afresh():
    @T.prim_func(s_tir=True)
    def func(A: T.Buffer((2,), "int32")):
        while A[0] // A[1] > 0:
            A[0] = A[0] - 5

    assert host.run(func, {"arg0": np.int32([23, 4])})["arg0"].tolist() == [3, 4]


def test_strided_arguments_are_laid_out_by_their_strides():
    stride, offset = tirx.Var("stride", "int32"), tirx.Var("offset", "int32")
    source = tirx.decl_buffer([2, 3], "int8", strides=[1, 4], elem_offset=2)
    target = tirx.decl_buffer([2, 3], "int8", strides=[stride, 1], elem_offset=offset)
    inputs = {"arg0": np.int8([[1, 2, 3], [4, 5, 6]]), "arg1": np.zeros((2, 3), np.int8)}
    func = copier(source, target)
    assert host.size_variables(func) == [stride, offset]
    memory = host.bind_arguments(func, inputs).memory
    assert memory["arg0"].tolist() == [0, 0, 1, 4, 0, 0, 2, 5, 0, 0, 3, 6]
    np.testing.assert_array_equal(host.run(func, inputs)["arg1"], inputs["arg0"])


def test_four_bit_elements_are_packed_without_row_padding():
    func = copier(tirx.decl_buffer([3, 3], "int4"), tirx.decl_buffer([3, 3], "int4"))
    data = np.int8([[1, -2, 3], [-8, 7, 0], [-1, 5, 6]])
    inputs = {"arg0": data, "arg1": np.full((3, 3), 15, np.uint8)}
    assert host.bind_arguments(func, inputs).memory["arg0"].tobytes().hex() == "e183075f06"
    outputs = host.run(func, inputs)
    np.testing.assert_array_equal(outputs["arg0"], data, strict=True)
    np.testing.assert_array_equal(outputs["arg1"], data.view(np.uint8) & 15, strict=True)
    with pytest.raises(CgraError, match=r"arg0 holds 14, but 4-bit .* from -8 to 7"):
        host.run(func, {**inputs, "arg0": abs(data) % 8 * 2})


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        ("bfloat16", 1.5, ml_dtypes.bfloat16(1.5)),
        ("bfloat16", np.array(2.5, ml_dtypes.bfloat16).view("V2"), ml_dtypes.bfloat16(2.5)),
        ("float16", np.float64(0.25), np.float16(0.25)),
        ("float64", 3, np.float64(3)),
        ("bool", 1, np.True_),
        ("int4", -3, np.int8(-3)),
        ("int8", np.int64(255), np.int8(-1)),
        ("int64", 2**64 - 2, np.int64(-2)),
    ],
)
def test_scalars_of_every_type(dtype, value, stored):
    scalar, out = tirx.Var("x", dtype), tirx.decl_buffer([], dtype)
    func = tirx.PrimFunc([], tirx.BufferStore(out, scalar, []))
    func = with_parameters(func, [Parameter(scalar, "arg0"), Parameter(out, "result0")])
    result = host.run(func, {"arg0": value})["result0"]
    assert (result.dtype, result.shape, result[()]) == (stored.dtype, (), stored)


def test_arrays_may_be_flat_unsigned_transposed_or_big_endian():
    plain = gemm_inputs()
    odd = gemm_inputs(
        arg0=np.asfortranarray(plain["arg0"]),
        arg1=plain["arg1"].astype(">i4"),
        arg2=plain["arg2"].view(np.uint32).ravel(),
    )
    expected = host.run(gemm, plain)["arg2"].view(np.uint32).ravel()
    np.testing.assert_array_equal(host.run(gemm, odd)["arg2"], expected, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"arg0": 1}, "the inputs lack arg1, arg2, arg3: the function takes arg0, arg1"),
        (gemm_inputs(extra=1), "unexpected input 'extra'"),
        (gemm_inputs(arg0=words(7, 5)), r"arg0 must have shape \(5, 7\), not \(7, 5\)"),
        (gemm_inputs(arg0=words(36)), r"arg0 must have shape \(5, 7\) or \(35\), not \(36\)"),
        (gemm_inputs(arg0=np.int32(3)), r"arg0 must have shape \(5, 7\), not \(\)"),
        (gemm_inputs(arg1=np.zeros((7, 3), np.int64)), "arg1 must have type int32, not int64"),
        (gemm_inputs(arg1=[[1], [2, 3]]), "arg1 is not an array"),
        (gemm_inputs(arg3=1.5), "arg3 must have type int32, not float64"),
        (gemm_inputs(arg3="3"), "arg3 must have type int32"),
        (gemm_inputs(arg3=2**70), "arg3 is 1180591620717411303424, which does not fit in int32"),
        (gemm_inputs(arg3=words(2)), "arg3 must be a scalar"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(CgraError, match=message):
        host.run(gemm, inputs)


def test_a_bound_argument_may_be_repeated_but_not_changed():
    func, inputs = with_bound_arguments(gemm, {"arg4": 20, "arg5": 0.1}), gemm_inputs()
    repeated = host.Reference(func)({**inputs, "arg4": np.int32(20), "arg5": np.float32(0.1)})
    np.testing.assert_array_equal(repeated["arg2"], host.run(func, inputs)["arg2"])
    with pytest.raises(CgraError, match="arg4 is 21, but it was bound to 20"):
        host.run(func, {**inputs, "arg4": 21})
    with pytest.raises(CgraError, match=r"arg5 is 0\.2, but it was bound to 0\.1"):
        host.run(func, {**inputs, "arg5": 0.2})
