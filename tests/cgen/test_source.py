import re

import numpy as np
import pytest
from support.native import RV32, WARNINGS, compile_for_rv32, run_natively, run_tool
from tvm import te, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import load_device
from tvm_cgra.ir.build import index, loop, sequence
from tvm_cgra.ir.signature import Parameter, parameters_of, with_parameters
from tvm_cgra.output import write_folder
from tvm_cgra.target import cgen

DEVICE = load_device()
AWKWARD_NAMES = [
    *("main", "Main", "int", "class", "restrict", "printf", "expf", "memset", "index", "stdint"),
    *("2mm", "a.b", "a-b", "a_b", "", "é", "ü", "__x", "_Bool", "*/ x", 'a"\n', "../up", "x" * 300),
    *(
        "int32_t",
        "INT32_MIN",
        "NULL",
        "linux",
        "cgra_write",
        "CGRA_STATUS",
        "workspace",
        "i",
        "i_1",
    ),
]


def check(func, inputs=None, **options):
    inputs = inputs or host.sample_inputs(func)[0]
    np.testing.assert_equal(run_natively(func, DEVICE, inputs, **options), host.run(func, inputs))


def files_of(func):
    return cgen.emit(cgen.prepare(func, DEVICE))


def test_any_text_names_an_argument():
    scalars = [tirx.Var(name, "int32") for name in AWKWARD_NAMES * 2]
    out = tirx.decl_buffer((len(scalars), 2), "int32", "int")
    stores = [
        loop("i", 2, lambda i, row=row, var=var: tirx.BufferStore(out, var + i, [index(row), i]))
        for row, var in enumerate(scalars)
    ]
    check(tirx.PrimFunc([*scalars, out], sequence(stores)))


def test_any_text_names_a_kernel_and_all_link_together(tmp_path):
    out = tirx.decl_buffer((1,), "int32", "out")
    func = tirx.PrimFunc([out], tirx.BufferStore(out, index(1), [index(0)]))
    files, names = {}, []
    for name in filter(None, AWKWARD_NAMES):
        program = cgen.prepare(func.with_attr("global_symbol", name), DEVICE)
        files |= cgen.emit(program)
        names.append(program.name)
    assert {"kernel_main", "kernel_2mm", "a_b", "i"} <= set(names)
    headers = ["math", "stdio", "stdlib", "string"]
    includes = [f"#include <{name}.h>" for name in headers] + [f'#include "{n}.h"' for n in names]
    calls = "".join(f"::{name}(&out); total += out; out = 0;" for name in names)
    main = f'int main() {{ int32_t out = 0, total = 0; {calls} printf("%d", total); }}'
    everything = "\n".join(f'#include "{name}.c"' for name in names)
    write_folder(tmp_path, {**files, "main.cc": "\n".join([*includes, main]), "all.c": everything})
    run_tool("gcc", "-I.", *WARNINGS, "main.cc", "all.c", "-o", "firmware", cwd=tmp_path)
    assert run_tool(tmp_path / "firmware") == str(len(names))


def kernel_with_pools(name, words):
    out = tirx.decl_buffer((1,), "int32", "out")
    body = []
    for scope in ("global.bank0", "global.interleaved"):
        temporary = tirx.decl_buffer((words,), "int32", "temporary", scope=scope)
        body += [tirx.AllocBuffer(temporary), tirx.BufferStore(temporary, index(1), [out[0]])]
        body.append(tirx.BufferStore(out, temporary[1], [index(0)]))
    return tirx.PrimFunc([out], sequence(body)).with_attr("global_symbol", name)


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ([], {".bss": 1200, ".xheep_data_interleaved": 1600}),
        (["-DCGRA_SHARED_INTERLEAVED_BYTES=1200"], {".bss": 1200, ".shared": 1200}),
        (
            ['-DCGRA_CONTIGUOUS_SECTION=".low"', '-DCGRA_INTERLEAVED_SECTION=".high"'],
            {".low": 1600, ".high": 1600},
        ),
    ],
)
def test_two_kernels_in_one_firmware(flags, sizes, tmp_path):
    firmware = """
        #include "small.h"
        #include "large.h"
        #ifdef CGRA_SHARED_INTERLEAVED_BYTES
        uint32_t cgra_interleaved_pool[300] __attribute__((section(".shared")));
        #endif
        void _start(void) { int32_t out = 1; small(&out); large(&out); }
    """
    files = files_of(kernel_with_pools("small", 100)) | files_of(kernel_with_pools("large", 300))
    write_folder(tmp_path, {**files, "firmware.c": firmware})
    run_tool(*RV32, "-nostdlib", *compile_for_rv32(tmp_path, *flags), "-o", tmp_path / "elf")
    listing = run_tool("riscv64-unknown-elf-size", "-A", tmp_path / "elf")
    found = {name: int(size) for name, size in re.findall(r"^(\S+) +(\d+)", listing, re.M)}
    assert {name: found[name] for name in sizes} == pytest.approx(sizes, abs=15)


def test_loops_and_branches():
    @T.prim_func(s_tir=True)
    def control(a: T.Buffer((40,), "int32"), bound: T.Buffer((1,), "int32"), n: T.int32):
        count = T.alloc_buffer((), "int32", scope="local")
        never_read = T.alloc_buffer((2,), "int32", scope="local")
        never_read[1] = n
        count[()] = 0
        for i in range(bound[0]):
            bound[0] = 0
            a[i] = -i
        for i in T.serial(n, 30, step=4):
            unused: T.let = i * 2  # noqa: F841
            for j in T.unroll(1, 4):
                value: T.let = a[i + j] // 3
                if value % 5 < 2:
                    a[(i - 50) // 7 + 8] = value
                else:
                    count[()] = count[()] + 1
        while count[()] > 0:
            count[()] = count[()] - 2
            a[39] = a[39] * 3 + count[()]

    data = np.random.default_rng(0).integers(-(2**31), 2**31, 40, np.int32)
    check(control, {"arg0": data, "arg1": np.array([5], np.int32), "arg2": 3})
    assert "j" not in re.findall(r"\w+", files_of(control)["control.c"])


def test_a_te_function_with_64_bit_run_time_sizes():
    n = te.var("n", "int64")
    a, k = te.placeholder((n, n), "int32"), te.reduce_axis((0, n))
    square = te.compute((n, n), lambda i, j: te.sum(a[i, k] * a[k, j], k))
    check(te.create_prim_func([a, te.compute((n, n), lambda i, j: square[j, i] + 1)]))


def test_run_time_strides_follow_the_sizes():
    rows, pitch, offset = (tirx.Var(name, "int32") for name in ("rows", "pitch", "offset"))
    a = tirx.decl_buffer((rows, 3), "int16", "a", strides=(pitch, 1), elem_offset=offset)
    func = tirx.PrimFunc([a], loop("i", rows, lambda i: tirx.BufferStore(a, a[i, 0], [i, 2])))
    check(func)
    header = files_of(func)["kernel_main.h"]
    assert "(int16_t *a, int32_t rows, int32_t pitch, int32_t offset);" in header


def test_static_data_keeps_what_a_call_writes():
    out, table = (tirx.decl_buffer((3,), "int16", name) for name in ("out", "table"))

    def step(i):
        return sequence(
            [tirx.BufferStore(b, table[i] * tirx.const(2, "int16"), [i]) for b in (out, table)]
        )

    func = tirx.PrimFunc([out], loop("i", 3, step))
    data = Parameter(table, "table", np.array([1, -2, 3], "<i2").tobytes())
    func = with_parameters(func, [*parameters_of(func), data])
    outputs = run_natively(func, DEVICE, {"arg0": np.zeros(3, np.int16)}, calls=2)
    assert outputs["arg0"].tolist() == [4, -8, 12]


def test_arguments_of_different_types_may_overlap():
    @T.prim_func(s_tir=True)
    def punned(words: T.Buffer((2,), "int32"), floats: T.Buffer((2,), "float32")):
        words[0] = 1
        floats[0] = T.float32(2)
        words[1] = words[0]

    inputs = {"arg0": np.zeros(2, np.int32), "arg1": np.zeros(2, np.float32)}
    outputs = run_natively(
        punned, DEVICE, inputs, overlaps={"arg1": ("arg0", 0)}, optimisation="-O2"
    )
    assert outputs["arg1"].tolist() == [2, 2]


def test_an_unknown_function_is_refused():
    func = tirx.PrimFunc([], tirx.Evaluate(tirx.call_extern("int32", "elsewhere")))
    with pytest.raises(CgraError, match="external function 'elsewhere' cannot be written"):
        files_of(func)
