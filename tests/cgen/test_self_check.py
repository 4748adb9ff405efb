import numpy as np
import pytest
from support.native import compile_for_rv32, run_application
from tvm import tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.fabric import load_device
from tvm_cgra.ir.build import loop
from tvm_cgra.ir.signature import Parameter, with_parameters
from tvm_cgra.target import cgen

TYPES = [
    "bool",
    "int4",
    "int7",
    "int8",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]


def application(func, reference=None):
    program = cgen.prepare(func, load_device())
    sample = host.sample_inputs(func)[0]
    main = cgen.self_check(program, sample, reference or host.Reference(func))
    return {**cgen.emit(program), "main.c": main}


def scaled_sum(dtype, count=201):
    a, b, result = (tirx.decl_buffer((count,), dtype, name) for name in ("a", "b", "result"))
    scale = tirx.Var("scale", dtype)

    def step(i):
        value = tirx.Add(tirx.Mul(a[i], scale), b[i])
        return tirx.SeqStmt([tirx.BufferStore(result, value, [i]), tirx.BufferStore(b, a[i], [i])])

    keys = {a: "arg0", scale: "arg1", b: "arg2", result: "result0"}
    func = tirx.PrimFunc(list(keys), loop("i", count, step))
    return with_parameters(func, [Parameter(var, key) for var, key in keys.items()])


@pytest.mark.parametrize("dtype", TYPES)
def test_passes_with_a_right_kernel(dtype, tmp_path):
    assert run_application(application(scaled_sum(dtype)), tmp_path) == (0, "PASS\ncycles 0\n")
    compile_for_rv32(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "key", "error"),
    [
        ("int32", "result0", 1),
        ("int32", "arg0", np.int32(-(1 << 31))),
        ("float32", "arg2", 0.01),
        ("float32", "result0", np.nan),
    ],
)
def test_fails_for_one_wrong_element(dtype, key, error, tmp_path):
    func = scaled_sum(dtype)

    def other_kernel(inputs):
        outputs = host.run(func, inputs)
        outputs[key][-1:] += error
        return outputs

    status, text = run_application(application(func, other_kernel), tmp_path)
    assert (status, text) == (1, f"{key} is wrong\nFAIL\ncycles 0\n")


def test_stays_small_and_fits_beside_large_operands():
    assert len(application(scaled_sum("int32", 8000))["main.c"]) < 4000


def test_keeps_subscripts_and_sizes_of_the_sample(tmp_path):
    @T.prim_func(s_tir=True)
    def gather(data: T.handle, order: T.Buffer((40,), "int32"), out: T.Buffer((40,), "int32")):
        n = T.int32()
        table = T.match_buffer(data, (n,), "int32")
        doubled = T.sblock_alloc_buffer((n,), "int32")
        for i in range(n):
            doubled[i] = table[i] * 2
        for i in range(40):
            out[i] = doubled[order[i]]

    assert run_application(application(gather), tmp_path) == (0, "PASS\ncycles 0\n")


def test_says_so_when_the_operands_are_far_too_large(tmp_path):
    status, text = run_application(application(scaled_sum("int32", 1 << 20)), tmp_path)
    assert (status, text) == (1, "FAIL: kernel_main needs 12582912 bytes of RAM, of 200704\n")
