"""The emitted C computes what LLVM does, for every operation and type, without a warning."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.native import compile_for_rv32, run_natively
from tvm import tirx

from tvm_cgra import host
from tvm_cgra.fabric import load_device
from tvm_cgra.host.elements import numpy_type
from tvm_cgra.host.scalars import BINARY, BITWISE, SHIFTS, literal, scalar_type
from tvm_cgra.ir.build import loop, sequence
from tvm_cgra.ir.visit import dtype_of
from tvm_cgra.output import write_folder
from tvm_cgra.target import cgen

INTEGERS = ["bool", "int4", "int8", "uint8", "int16", "uint16", "int24", "int32", "uint32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def edge_values(dtype):
    kind = scalar_type(dtype)
    if kind.is_float:
        info = ml_dtypes.finfo(numpy_type(kind))
        values = [0.0, -0.0, 1, -2.5, 0.5, 0.1, 300, info.max, info.smallest_subnormal]
        return np.array([*values, np.inf, -np.inf, np.nan], numpy_type(kind))
    least, greatest = kind.limits
    values = {
        kind.wrap(value) for value in (0, 1, -1, 2, 3, -7, 33, least, greatest, greatest // 3)
    }
    return np.array(sorted(values), numpy_type(kind))


def evaluate_both_ways(dtype, operations, folder):
    pairs = np.array(list(itertools.product(edge_values(dtype), repeat=2)))
    left, right = (tirx.decl_buffer((len(pairs),), dtype, name) for name in "ab")
    results, loops = [], []
    for operation in operations:
        kind = dtype_of(operation(left[0], right[0]))
        results.append(tirx.decl_buffer((len(pairs),), kind, "result"))

        def store(i, operation=operation):
            return tirx.BufferStore(results[-1], operation(left[i], right[i]), [i])

        loops.append(loop("i", len(pairs), store))
    func = tirx.PrimFunc([left, right, *results], sequence(loops))
    zeros = [np.zeros(len(pairs), numpy_type(scalar_type(dtype_of(r)))) for r in results]
    inputs = {f"arg{n}": array for n, array in enumerate([*pairs.T, *zeros])}
    write_folder(folder, cgen.emit(cgen.prepare(func, load_device())))
    compile_for_rv32(folder, "-O1")
    return run_natively(func, load_device(), inputs, optimisation="-O0"), host.run(func, inputs)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_operators_and_casts_agree_exactly(dtype, tmp_path):
    excluded = (*BITWISE, *SHIFTS) if dtype in FLOATS else SHIFTS if dtype == "bool" else ()
    operations = [operation for operation in BINARY if operation not in excluded]
    operations += [lambda a, _, to=to: tirx.Cast(to, a) for to in INTEGERS + FLOATS if to != dtype]
    operations += [lambda a, b: tirx.Select(tirx.Not(tirx.LT(a, b)), a, b)]
    operations += [lambda a, b: tirx.Sub(a, tirx.Sub(b, tirx.Mul(a, tirx.Add(a, b))))]
    if dtype not in (*FLOATS, "bool"):
        constants = [literal(dtype, value) for value in (0, 3, 4, scalar_type(dtype).limits[0])]
        for operation, constant in itertools.product(
            (tirx.FloorDiv, tirx.FloorMod, tirx.GE), constants
        ):
            operations.append(lambda a, _, f=operation, c=constant: f(a, c))
        operations.append(lambda a, _: tirx.BitwiseNot(a))
    actual, expected = evaluate_both_ways(dtype, operations, tmp_path)
    for key, array in expected.items():
        if array.dtype.kind in "fV":
            numbers = ~np.isnan(array)
            assert (np.signbit(actual[key]) == np.signbit(array))[numbers].all(), key
            actual[key], array = actual[key].astype(np.float64), array.astype(np.float64)
        np.testing.assert_array_equal(actual[key], array, key)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_math_functions_agree(dtype, tmp_path):
    unary = "exp exp2 log log2 log10 log1p sin cos tan tanh atan erf sqrt rsqrt sigmoid floor ceil"
    names = [*unary.split(), "trunc", "round", "nearbyint", "abs", "isnan"]
    operations = [lambda a, _, name=name: getattr(tirx, name)(a) for name in names]
    operations += [tirx.power, tirx.atan2, tirx.copysign, tirx.fmod]
    actual, expected = evaluate_both_ways(dtype, operations, tmp_path)
    for key, array in expected.items():
        np.testing.assert_allclose(actual[key], array, 4 * np.finfo(dtype).eps, err_msg=key)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_bit_counts_agree(dtype, tmp_path):
    operations = [lambda a, _: tirx.popcount(a), lambda a, _: tirx.clz(a | 1)]
    actual, expected = evaluate_both_ways(dtype, operations, tmp_path)
    np.testing.assert_equal(actual, expected)
