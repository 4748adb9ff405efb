"""Compiling, calling and exporting functions written in TVMScript and TE."""

import json

import numpy as np
import pytest
from support.te_products import assert_on_fabric, check_matmul, integers, matmul
from tvm import IRModule
from tvm.script import tirx as T

import tvm_cgra
from tvm_cgra import CgraError


@pytest.fixture(scope="module")
def square():
    return tvm_cgra.compile(matmul(16, 16, 16))


@pytest.mark.parametrize(
    "form", [{}, {"relu": True}, {"a": "uint8", "b": "int8"}, {"a": "int16", "b": "uint8"}], ids=str
)
def test_te_products_run_on_the_fabric(form):
    kernel = tvm_cgra.compile(matmul(index="int64", **form))
    assert_on_fabric(kernel)
    check_matmul(kernel, **form)


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_one_kernel_takes_any_symbolic_shape(index):
    kernel = tvm_cgra.compile(matmul("m", "n", "k", index=index, relu=True))
    assert_on_fabric(kernel)
    assert kernel.report.products[0].shape == "m x n x k"
    for shape in [(1, 1, 1), (7, 5, 9), (26, 31, 24)]:
        check_matmul(kernel, *shape, relu=True)


def test_floats_stay_on_the_host_with_a_reason():
    func = matmul(a="float32", b="float32", out="float32")
    kernel = tvm_cgra.compile(func)
    (product,) = kernel.report.products
    assert product.placement == "host"
    assert "float32" in product.reason
    a, b = (integers(shape, "int8").astype("float32") for shape in [(12, 16), (16, 20)])
    c = np.full((12, 20), np.nan, "float32")
    kernel(a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    with pytest.raises(CgraError, match="offloading is required"):
        tvm_cgra.compile(func, require_offload=True)


def test_tvmscript_with_a_scalar_and_a_scaling_init():
    @T.prim_func(s_tir=True)
    def gemm(
        alpha: T.int32,
        A: T.Buffer((13, 16), "int32"),
        B: T.Buffer((20, 16), "int32"),
        C: T.Buffer((13, 20), "int32"),
    ):
        for i, j, k in T.grid(13, 20, 16):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 3 * C[vi, vj]
                C[vi, vj] = C[vi, vj] + alpha * A[vi, vk] * B[vj, vk]

    kernel = tvm_cgra.compile(IRModule({"gemm": gemm}))
    assert_on_fabric(kernel)
    a, b, c = integers((13, 16), seed=1), integers((20, 16), seed=2), integers((13, 20))
    expected = 3 * c + -7 * a @ b.T
    assert kernel(-7, a, b, c) is None
    np.testing.assert_array_equal(c, expected)


def test_an_array_written_through_a_matched_view_changes():
    @T.prim_func(s_tir=True)
    def fill(C: T.Buffer((2, 4), "int32")):
        with T.sblock("row"):
            T.writes(C[1, 0:4])
            row = T.match_buffer(C[1, 0:4], (4,), "int32", offset_factor=1)
            for j in range(4):
                row[j] = j + 1

    c = np.zeros((2, 4), "int32")
    tvm_cgra.compile(fill)(c)
    assert c.tolist() == [[0, 0, 0, 0], [1, 2, 3, 4]]


def test_views_and_read_only_operands_are_taken(square):
    a, wide = integers((16, 16)), np.zeros((16, 32), "int32")
    a.flags.writeable = False
    square(a.T, a, wide[:, ::2])
    np.testing.assert_array_equal(wide[:, ::2], a.T @ a)
    assert not wide[:, 1::2].any()


def test_run_leaves_its_inputs_and_counts_cycles(square):
    a, c = integers((16, 16)), np.zeros((16, 16), "int32")
    run = square.run({"arg0": a, "arg1": a, "arg2": c})
    np.testing.assert_array_equal(run.outputs["arg2"], a @ a)
    assert not c.any()
    assert run.cycles == square.report.cycles
    with pytest.raises(CgraError, match="run takes a dict"):
        square.run([a, a, c])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda a, c: (a, c), "takes 3 arguments, not 2"),
        (lambda a, c: (a, a[:8], c), r"arg1 must have shape \(16, 16\), not \(8, 16\)"),
        (lambda a, c: (a, a.astype("int64"), c), "arg1 must have type int32, not int64"),
        (lambda a, c: (a, [[1], [1, 2]], c), "arg1 is not an array"),
        (lambda a, c: (a, None, c), "arg1 must have type int32"),
        (lambda a, c: (a, a, c.tolist()), "arg2 is written, so it must be a writable"),
        (lambda a, c: (a, c.T, c), "arg1 and arg2 share memory"),
    ],
)
def test_wrong_arguments_are_named(square, arguments, message):
    c = np.zeros((16, 16), "int32")
    with pytest.raises(CgraError, match=message):
        square(*arguments(integers((16, 16)), c))
    assert not c.any()


def test_export_writes_the_files_and_the_report(square, tmp_path):
    square.export(tmp_path / "out")
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written >= {*square.files(), f"{square.name}.c", f"{square.name}.h", "main.c"}
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["cycles"]["total"] == square.report.cycles.total


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"func": "gemm.mlir"}, "expected one PrimFunc"),
        ({"target": None}, "a target is a name"),
        ({"target": "gpu"}, "there is no target 'gpu'"),
        ({"schedule": "fast"}, "there is no schedule 'fast'"),
        ({"schedule": None}, "schedule must be a name or a Schedule"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(CgraError, match=message):
        tvm_cgra.compile(**{"func": matmul(), **options})
