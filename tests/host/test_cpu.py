"""The blocked schedule for the host, and the libraries made of it."""

import numpy as np
import pytest
import tvm
from tvm import s_tir, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.errors import CgraError, ScheduleError
from tvm_cgra.ir.build import loop, sequence
from tvm_cgra.ir.signature import Parameter, name_of, with_parameters
from tvm_cgra.ir.visit import find_all
from tvm_cgra.schedules.cpu import apply_cpu_blocking, block_for_cpu


def scaled_product(m, n, k, operand, result):
    """C += alpha * transpose(A) * B, in two batches that share B."""

    @T.prim_func(s_tir=True)
    def kernel(
        A: T.Buffer((2, k, m), operand),
        B: T.Buffer((k, n), operand),
        C: T.Buffer((2, m, n), result),
        alpha: T.Buffer((), result),
    ):
        for batch, row, column, depth in T.grid(2, m, n, k):
            with T.sblock("product"):
                b, i, j, r = T.axis.remap("SSSR", [batch, row, column, depth])
                C[b, i, j] += alpha[()] * T.Cast(result, A[b, r, i]) * T.Cast(result, B[r, j])

    return kernel


@T.prim_func(s_tir=True)
def flat_product(
    A: T.Buffer((4096,), "int32"),
    B: T.Buffer((4096,), "int32"),
    C: T.Buffer((4096,), "int32"),
    m: T.int32,
    n: T.int32,
    k: T.int32,
    ldc: T.int32,
):
    for row, column, depth in T.grid(m, n, k):
        with T.sblock("product"):
            i, j, r = T.axis.remap("SSR", [row, column, depth])
            with T.init():
                C[i * ldc + j] = C[i * ldc + j] * 3
            C[i * ldc + j] += A[i * k + r] * B[j * k + r]


def blocked(func):
    sch = s_tir.Schedule(func)
    block_for_cpu(sch, sch.get_sblock("product"))
    return apply_cpu_blocking(sch.mod["main"])


def assert_library_agrees(source, scheduled, path, cases):
    host.export_library(scheduled, path)
    reference = host.Reference(source)
    for case in cases:
        host.check_equal(reference(case), host.run_library(scheduled, path, case), "the library")


@pytest.mark.parametrize(
    "form",
    [
        (67, 131, 33, "int32", "int32"),
        (24, 192, 40, "float32", "float32"),
        (1, 1, 1, "float64", "float64"),
        (13, 1, 70, "int8", "int32"),
        (7, 300, 9, "int4", "int16"),
        (5, 19, 4, "int64", "int64"),
        (7, 9, 200, "bfloat16", "bfloat16"),
        (3, 40, 5, "float16", "float32"),
    ],
)
def test_blocked_products_equal_the_reference(form, tmp_path):
    source = scaled_product(*form)
    scheduled, (case,) = blocked(source), host.sample_inputs(source)
    host.check_equal(host.run(source, case), host.run(scheduled, case), "the schedule")
    assert_library_agrees(source, scheduled, tmp_path / "kernel.so", [case])


def test_run_time_sizes_and_rows_that_overlap(tmp_path):
    cases = host.sample_inputs(flat_product)
    cases += [{**cases[0], "arg6": 5}, {**cases[0], "arg3": 9, "arg4": 80, "arg6": 80}]
    cases += [{**cases[0], "arg4": -2}]
    assert_library_agrees(flat_product, blocked(flat_product), tmp_path / "kernel.so", cases)


def test_the_schedule_is_threaded_vectorised_and_replays():
    source = scaled_product(64, 64, 64, "int32", "int32")
    sch, replayed = s_tir.Schedule(source), s_tir.Schedule(source)
    block_for_cpu(sch, sch.get_sblock("product"))
    s_tir.schedule.Trace.apply_json_to_schedule(sch.trace.as_json(), replayed)
    kinds = {node.kind for node in find_all(apply_cpu_blocking(replayed.mod["main"]), tirx.For)}
    assert {tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED} <= kinds


def test_a_product_whose_loops_were_split_is_refused():
    sch = s_tir.Schedule(scaled_product(8, 8, 8, "int32", "int32"))
    block = sch.get_sblock("product")
    sch.split(sch.get_loops(block)[1], [2, 4])
    with pytest.raises(ScheduleError, match="block_for_cpu: block 'product' must be alone"):
        block_for_cpu(sch, block)


def test_a_library_takes_arrays_of_any_alignment_and_checks_their_shapes(tmp_path):
    source = scaled_product(12, 128, 16, "int32", "int32")
    host.export_library(blocked(source), tmp_path / "my kernel.so")
    library = tvm.runtime.load_module(str(tmp_path / "my kernel.so"))
    (case,) = host.sample_inputs(source)
    for shift in (4, 1):
        arrays = [
            np.frombuffer(bytearray(shift) + array.tobytes(), np.int32, offset=shift).reshape(
                array.shape
            )
            for array in case.values()
        ]
        library["kernel"](*arrays)
        np.testing.assert_array_equal(arrays[2], host.run(source, case)["arg2"])
    with pytest.raises(ValueError, match="arg1"):
        library["kernel"](arrays[0], arrays[1][:3], *arrays[2:])


def test_a_library_holds_its_static_data_and_takes_every_kind_of_parameter(tmp_path):
    n, stride, offset = (tirx.Var(name, "int32") for name in ("n", "stride", "offset"))
    step, scale, flag = tirx.Var("s", "int4"), tirx.Var("x", "bfloat16"), tirx.Var("f", "bool")
    table = tirx.decl_buffer([3], "int4")
    source = tirx.decl_buffer([n], "float32", strides=[stride], elem_offset=offset)
    window = tirx.decl_buffer([2, 2], "int8", strides=[5, 1], elem_offset=3)
    out = tirx.decl_buffer([(n + 1) // 3], "float32")

    def element(i):
        value = tirx.tanh(source[i]) * scale.astype("float32") + table[2].astype("float32")
        return tirx.BufferStore(
            out, tirx.Select(flag, value, -value) * tirx.rsqrt(value * value), [i]
        )

    body = [
        tirx.BufferStore(table, tirx.Add(table[1], step), [2]),
        tirx.BufferStore(window, window[1, 1] + table[2].astype("int8"), [0, 1]),
        loop("i", (n + 1) // 3, element),
    ]
    given = [Parameter(var, f"arg{i}") for i, var in enumerate([source, window, step, scale, flag])]
    own = [Parameter(out, "result0"), Parameter(table, "table", b"\xd1\x00")]
    func = with_parameters(tirx.PrimFunc([], sequence(body)), [*given, *own])
    assert name_of(func) == "main"
    assert_library_agrees(func, func, tmp_path / "kernel.so", host.sample_inputs(func))


def test_a_missing_c_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(CgraError, match="needs a C compiler"):
        host.export_library(scaled_product(1, 1, 1, "int32", "int32"), tmp_path / "kernel.so")
    assert not list(tmp_path.iterdir())
