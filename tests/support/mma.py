"""Products and data for the rows of the legality tables."""

import ml_dtypes
import numpy as np
from tvm.script import tirx as T

from tvm_cgra.target.legality import table_for
from tvm_cgra.target.legality.rows import dtype_holding

DPAS_ROWS = {
    f"{table.name}-{row.name}": (table, row)
    for table in map(table_for, ["dpas-simd8", "dpas-simd16"])
    for row in table.rows
}


def matmul(m, n, k, a, b, accumulator, *, signless=False):
    """C += A * B. With `signless`, unsigned operands lie in signed buffers, as MLIR's do."""
    a, b = dtype_holding(a), dtype_holding(b)
    a_stored, b_stored = (dtype.removeprefix("u") if signless else dtype for dtype in (a, b))

    @T.prim_func(s_tir=True)
    def func(
        A: T.Buffer((m, k), a_stored),
        B: T.Buffer((k, n), b_stored),
        C: T.Buffer((m, n), accumulator),
    ):
        for i, j, r in T.grid(m, n, k):
            with T.sblock("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, r])
                C[vi, vj] = C[vi, vj] + T.cast(T.cast(A[vi, vk], a), accumulator) * T.cast(
                    T.cast(B[vk, vj], b), accumulator
                )

    return func


def numpy_type(element):
    if element == "bfloat16":
        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype_holding(element).replace("int4", "int8"))


def limits(element):
    info = ml_dtypes.iinfo(element)
    return int(info.min), int(info.max)


def random_array(rng, element, shape):
    if "int" in element:
        return rng.integers(*limits(element), shape, numpy_type(element), endpoint=True)
    return rng.standard_normal(shape).astype(numpy_type(element))


def as_tf32(array):
    return (array.view(np.uint32) >> 13 << 13).view(np.float32)


def expected_product(row, a, b, c):
    """`c + a @ b` as a row defines it: term by term, in the accumulator's type."""
    if row.a == "tf32":
        a, b = as_tf32(a), as_tf32(b)
    with np.errstate(all="ignore"):
        for column, line in zip(a.astype(c.dtype).T, b.astype(c.dtype), strict=True):
            c = c + column[:, None] * line
    return c


def random_inputs(rng, row, m, n, k):
    return {
        "arg0": random_array(rng, row.a, (m, k)),
        "arg1": random_array(rng, row.b, (k, n)),
        "arg2": random_array(rng, row.accumulator, (m, n)),
    }
