"""Running a kernel with upstream MLIR's own tools, as a judge that shares no code with ours."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from iree.compiler import ir as mlir

from tvm_cgra import host
from tvm_cgra.import_mlir import import_text
from tvm_cgra.ir.signature import name_of

needs_upstream = pytest.mark.skipif(
    not shutil.which("mlir-runner-22"), reason="mlir-22-tools is not installed"
)

_LIBRARIES = ",".join(map(str, Path("/usr/lib/llvm-22/lib").glob("libmlir_*runner_utils.so.*")))
_PASSES = (
    "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map copy-before-write},"
    "convert-linalg-to-loops,scf-forall-to-for,"
    "func.func(lower-vector-mask,lower-vector-multi-reduction),"
    "convert-vector-to-scf{full-unroll},expand-strided-metadata,lower-affine,convert-scf-to-cf,"
    "arith-expand,convert-vector-to-llvm,convert-math-to-llvm,convert-to-llvm,"
    "reconcile-unrealized-casts"
)


def run_upstream(text, entry, inputs):
    """What `entry` leaves in its memrefs and returns, as flat unsigned integers by key."""
    text = re.sub(r"module attributes \{dlti.*\} \{", "module {", text)
    with mlir.Context() as context:
        context.allow_unregistered_dialects = True
        module = mlir.Module.parse(text)
        symbols = mlir.SymbolTable(module.operation)
        driver, keys = _driver(entry, symbols[entry].attributes["function_type"].value, inputs)
        ops = [op for op in module.body.operations if "transform." not in op.operation.name]
        text = "\n".join(op.get_asm(use_local_scope=True) for op in ops)
    pipeline = f"--pass-pipeline=builtin.module({_PASSES})"
    lowered = _tool(["mlir-opt-22", "--allow-unregistered-dialect", pipeline], text + driver)
    runner = ["mlir-runner-22", "-e=driver", "--entry-point-result=void"]
    lines = _tool([*runner, f"--shared-libs={_LIBRARIES}"], lowered).split("\n")
    return {
        key: np.array(line.split(",")[:-1], dtype=str).astype(np.uint64)
        for key, line in zip(keys, lines, strict=False)
    }


def assert_matches_upstream(text, entry=None, inputs=None, tolerance=0.0):
    func = import_text(text, entry=entry)
    inputs = host.sample_inputs(func)[0] if inputs is None else inputs
    expected = run_upstream(text, name_of(func), inputs)
    actual = host.run(func, inputs)
    assert expected
    for key, words in expected.items():
        got = np.asarray(actual[key]).reshape(-1)
        want = words.astype(f"u{got.itemsize}").view(got.dtype)
        if got.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want, key)
        else:
            got, want = got.astype(float), want.astype(float)
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=key)


def _tool(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[:1000]
    return done.stdout


def _driver(entry, signature, inputs):
    """A function that calls `entry` on globals, and prints one line for each output."""
    top, body, outputs = [], [], []
    for n, given in enumerate(signature.inputs):
        array, element = np.asarray(inputs[f"arg{n}"]), getattr(given, "element_type", given)
        array = array.astype(np.int64) if str(element) == "index" else array
        static = f"memref<{''.join(f'{size}x' for size in array.shape)}{element}>"
        data = f'dense<"0x{array.tobytes().hex()}">' if array.size else "uninitialized"
        top.append(f'memref.global "private" @input{n} : {static} = {data}')
        body.append(f"%g{n} = memref.get_global @input{n} : {static}")
        if isinstance(given, mlir.MemRefType):
            body.append(f"%arg{n} = memref.cast %g{n} : {static} to {given}")
            outputs.append((f"arg{n}", given))
        elif isinstance(given, mlir.RankedTensorType):
            body.append(f"%arg{n} = bufferization.to_tensor %g{n} restrict : {static} to {given}")
        else:
            body.append(f"%arg{n} = memref.load %g{n}[] : {static}")
    results = [(f"result{n}", given) for n, given in enumerate(signature.results)]
    names = ", ".join(f"%{key}" for key, _ in results) + " = " * bool(results)
    arguments = ", ".join(f"%arg{n}" for n in range(len(signature.inputs)))
    body.append(f"{names}func.call @{entry}({arguments}) : {signature}")
    body += [line for key, given in outputs + results for line in _print(key, given)]
    lines = ["", *top, "func.func @driver() {", *body, "return }"]
    return "\n".join(lines), [key for key, _ in outputs + results]


def _print(key, given):
    element, rank = str(getattr(given, "element_type", given)), getattr(given, "rank", 0)
    dialect = str(given).partition("<")[0]
    value, at = f"%{key}", ", ".join(f"%{key}_i{axis}" for axis in range(rank))
    for axis in range(rank):
        yield f"%{key}_a{axis} = arith.constant {axis} : index"
        yield f"%{key}_n{axis} = {dialect}.dim %{key}, %{key}_a{axis} : {given}"
    for axis in range(rank):
        yield f"affine.for %{key}_i{axis} = 0 to %{key}_n{axis} {{"
    if dialect in ("memref", "tensor"):
        value = f"%{key}_v"
        read = "memref.load" if dialect == "memref" else "tensor.extract"
        yield f"{value} = {read} %{key}[{at}] : {given}"
    if "f" in element:
        word = f"i{element.lstrip('bf')}"
        yield f"%{key}_b = arith.bitcast {value} : {element} to {word}"
        value, element = f"%{key}_b", word
    if element != "index":
        cast = "index_castui" if element == "i1" else "index_cast"
        yield f"%{key}_w = arith.{cast} {value} : {element} to index"
        value = f"%{key}_w"
    yield f"vector.print {value} : index punctuation <comma>"
    yield "}" * rank
    yield "vector.print punctuation <newline>"
