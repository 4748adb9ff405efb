"""Products as TVM's users write them, and numpy's answer."""

import numpy as np
from tvm import te, tirx


def matmul(m=12, n=20, k=16, *, a="int32", b="int32", out="int32", index="int32", relu=False):
    """`C = A @ B` in TE, or with `relu`, `D = max(C + bias, 0)`. A name is a run-time size."""
    m, n, k = (
        tirx.Var(size, index) if isinstance(size, str) else tirx.const(size, index)
        for size in (m, n, k)
    )
    left, right = te.placeholder((m, k), a, "A"), te.placeholder((k, n), b, "B")
    r = te.reduce_axis((tirx.const(0, index), k), "k")
    product = te.compute(
        (m, n), lambda i, j: te.sum(left[i, r].astype(out) * right[r, j].astype(out), r), "C"
    )
    if not relu:
        return te.create_prim_func([left, right, product])
    bias = te.placeholder((n,), out, "bias")
    layer = te.compute(
        (m, n), lambda i, j: te.max(product[i, j] + bias[j], tirx.const(0, out)), "D"
    )
    return te.create_prim_func([left, right, bias, layer])


def integers(shape, dtype="int32", seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def check_matmul(kernel, m=12, n=20, k=16, *, a="int32", b="int32", relu=False):
    left, right, bias = integers((m, k), a, 1), integers((k, n), b, 2), integers(n, seed=3)
    result = integers((m, n))
    expected = left.astype("int32") @ right.astype("int32")
    kernel(left, right, *([bias] if relu else []), result)
    np.testing.assert_array_equal(result, np.maximum(expected + bias, 0) if relu else expected)


def assert_on_fabric(kernel):
    assert {product.placement for product in kernel.report.products} == {"cgra"}
    assert kernel.report.cycles.launches > 0
