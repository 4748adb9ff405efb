"""Each form that is recognised or must not be, written as Python loops."""

# ruff: noqa: E501

import textwrap
import time

import numpy as np
import pytest
import tvm
from tvm import s_tir, te, tirx

from tvm_cgra import host
from tvm_cgra.analysis import isolate_products
from tvm_cgra.ir.visit import find_all, substitute

SQUARE = dict.fromkeys("ABCD", (8, 8))
UPDATE = "for i, j, k in T.grid(5, 6, 7): C[i, j] += A[i, k] * B[k, j]"


def function(body, dtype="int32", **shapes):
    """A function of alpha and the buffers A to D. A shape may end with its own element type."""
    params = []
    for name, shape in (SQUARE | shapes).items():
        *sizes, own = shape if isinstance(shape[-1], str) else (*shape, dtype)
        params.append(f"{name}: T.Buffer({tuple(sizes)}, '{own}')")
    head = f"@T.prim_func(s_tir=True)\ndef main(alpha: T.{dtype}, {', '.join(params)}):\n"
    return tvm.script.from_source(head + textwrap.indent(textwrap.dedent(body), "    "))


def summary(isolation):
    return [(*p.batch, p.m, p.n, p.k, bool(p.init_block)) for p in isolation.products]


# Each case: the body, other shapes, each product's (batch, m, n, k, has a start), and the maps.
CASES = {
    "own transpose": (
        "for i, j, k in T.grid(5, 6, 7): C[i, j] -= A[i, k] * A[j, k]",
        {},
        [(5, 6, 7, False)],
        0,
    ),
    "two in one store": (
        "for i, j, k in T.grid(5, 6, 7): C[i, j] += A[i, k] * B[j, k] + B[i, k] * A[j, k]",
        {},
        [(5, 6, 7, False)] * 2,
        0,
    ),
    "batch": (
        "for k, b, j, i in T.grid(7, 2, 6, 5): C[b, i, j] += A[b, i, k] * B[b, k, j]",
        dict.fromkeys("ABC", (2, 8, 8)),
        [(2, 5, 6, 7, False)],
        0,
    ),
    "flat batch": (
        "for k, b, j, i in T.grid(7, 2, 6, 5): C[b*64+i*8+j] += A[b*64+i*8+k] * B[k*8+j]",
        dict.fromkeys("ABC", (128,)),
        [(2, 5, 6, 7, False)],
        0,
    ),
    "vector times matrix": (
        "for k, j in T.grid(7, 6): C[0, j] += A[1, k] * B[k, j]",
        {},
        [(6, 1, 7, False)],
        0,
    ),
    "dot": (
        "C[0, 0] = 0\nfor k in range(7): C[0, 0] += A[1, k] * B[k, 2]",
        {},
        [(1, 1, 7, True)],
        0,
    ),
    "unit sizes": (
        "for i, j, k in T.grid(1, 6, 1): C[i, j] += A[i, k] * B[k, j]",
        {},
        [(1, 6, 1, False)],
        0,
    ),
    "reversed": (
        "for i, j, k in T.grid(5, 6, 7): C[4-i, j] += A[4-i, 6-k] * B[6-k, j]",
        {},
        [(5, 6, 7, False)],
        0,
    ),
    "fused": (
        "for f, k in T.grid(30, 7): C[f//6, f%6] += A[f//6, k] * B[k, f%6]",
        {},
        [(5, 6, 7, False)],
        0,
    ),
    "guarded tiles": (
        "for t, j, k, u in T.grid(2, 6, 7, 3):\n  if t*3+u < 5: C[t*3+u, j] += A[t*3+u, k] * B[k, j]",
        {},
        [(5, 6, 7, False)],
        0,
    ),
    "fully unrolled depth": (
        "for i, j in T.grid(5, 6): C[i, j] = A[i, 0]*B[0, j] + A[i, 1]*B[1, j] + A[i, 2]*B[2, j]",
        {},
        [(5, 6, 3, True)],
        0,
    ),
    "start by select": (
        "for i, j, k in T.grid(5, 6, 7): C[i, j] = T.Select(k == 0, 0, C[i, j]) + A[i, k] * B[k, j]",
        {},
        [(5, 6, 7, True)],
        0,
    ),
    "scale after": (
        f"{UPDATE}\nfor i, j in T.grid(5, 6): C[i, j] *= alpha",
        {},
        [(5, 6, 7, True)],
        0,
    ),
    "bias": (
        f"for i, j in T.grid(5, 6): C[i, j] = 0\n{UPDATE}\nfor i, j in T.grid(5, 6): C[i, j] += D[0, j]",
        {},
        [(5, 6, 7, True)],
        0,
    ),
    "relu": (
        f"{UPDATE}\nfor i, j in T.grid(5, 6): C[i, j] = T.max(C[i, j], 0)",
        {},
        [(5, 6, 7, False)],
        1,
    ),
    "part of C scaled": (
        f"for i, j in T.grid(5, 4): C[i, j] *= alpha\n{UPDATE}",
        {},
        [(5, 6, 7, False)],
        1,
    ),
    "start is read": (
        f"for i, j in T.grid(5, 6): C[i, j] *= alpha\nD[0, 0] = C[1, 1]\n{UPDATE}",
        {},
        [(5, 6, 7, False)],
        1,
    ),
    "start's source changes": (
        f"for i, j in T.grid(5, 6): C[i, j] = D[i, j]\nD[0, 0] = 1\n{UPDATE}",
        {},
        [(5, 6, 7, False)],
        1,
    ),
    "temporary matrix": (
        "S = T.alloc_buffer((5, 6), 'int32')\nfor i, j in T.grid(5, 6): S[i, j] = 0\nfor i, j, k in T.grid(5, 6, 7): S[i, j] += A[i, k] * B[k, j]\nfor i, j in T.grid(5, 6): C[i, j] = alpha * S[i, j] + 3 * C[i, j]",
        {},
        [(5, 6, 7, True)],
        0,
    ),
    "tile of accumulators": (
        "S = T.alloc_buffer((2, 3), 'int32')\nfor p, q in T.grid(3, 2):\n  for i, j in T.grid(2, 3): S[i, j] = C[p*2+i, q*3+j]\n  for k, i, j in T.grid(7, 2, 3): S[i, j] += A[p*2+i, k] * B[k, q*3+j]\n  for i, j in T.grid(2, 3): C[p*2+i, q*3+j] = S[i, j]",
        {},
        [(6, 6, 7, False)],
        0,
    ),
    "zero point": (
        "for i, j, k in T.grid(5, 6, 7): C[i, j] += (T.int32(A[i, k]) - alpha) * T.int32(B[k, j])",
        dict.fromkeys("AB", (8, 8, "int8")),
        [(5, 6, 7, False)],
        1,
    ),
    "exact in 16 bits": (
        "for i, j, k in T.grid(5, 6, 7): C[i, j] += T.int32(T.int16(A[i, k]) * T.int16(B[k, j]))",
        dict.fromkeys("AB", (8, 8, "int8")),
        [(5, 6, 7, False)],
        0,
    ),
    "promoted as in C": (
        "for i, j, k in T.grid(5, 6, 7): C[i, j] = T.int8(T.int32(C[i, j]) + T.int32(A[i, k]) * T.int32(B[k, j]))",
        dict.fromkeys("ABC", (8, 8, "int8")),
        [(5, 6, 7, False)],
        0,
    ),
    "separate windows": (
        "for i, j, k in T.grid(5, 4, 3): C[i, j+4] += C[i, k] * B[k, j]",
        {},
        [(5, 4, 3, False)],
        1,
    ),
    "overlapping windows": (
        "for i, j, k in T.grid(5, 4, 3): C[i, j+2] += C[i, k] * B[k, j]",
        {},
        [],
        0,
    ),
    "colliding outputs": (
        "for i, j, k in T.grid(4, 4, 3): C[0, i+j] += A[i, k] * B[k, j]",
        {},
        [(4, 1, 3, False)],
        0,
    ),
    "time steps": (
        f"for t in range(3):\n  {UPDATE}\n  for i, j in T.grid(5, 6): A[i, j] = C[i, j] + t",
        {},
        [(5, 6, 7, False)],
        1,
    ),
    "two depths": (
        "for i, j, k, u in T.grid(5, 6, 4, 2): C[i, j] += A[i, 2*k+u] * B[k, j, u]",
        {"B": (4, 6, 2)},
        [(5, 6, 4, False)],
        0,
    ),
    "convolution": (
        "for i, j, p, q in T.grid(3, 3, 3, 3): C[i, j] += A[2*i+p, 2*j+q] * B[p, q]",
        {},
        [],
        0,
    ),
    "no depth": (
        "for i, j in T.grid(5, 6):\n  C[i, j] *= alpha\n  for k in range(0): C[i, j] += A[i, k] * B[k, j]",
        {},
        [],
        None,
    ),
    "rank-2 update": (
        "for i, j in T.grid(5, 6): C[i, j] += A[i, 0] * B[0, j] + D[i, 1] * B[1, j]",
        {},
        [],
        1,
    ),
    "host loops on both sides": (
        "for i in range(5):\n  A[i, 0] += i\n  for j, k in T.grid(6, 7): C[i, j] += A[i, k] * B[k, j]\n  D[i, 0] = C[i, 0] + i",
        {},
        [(5, 6, 7, False)],
        0,
    ),
    "entangled neighbours": (
        "for i in range(5):\n  for j in range(6): C[i, j] *= alpha\n  for j, k in T.grid(6, 7): C[i, j] += C[i, k] * B[k, j]",
        {},
        [],
        0,
    ),
    "recurrence": ("for i in range(7): C[0, i+1] = C[0, i] * alpha", {}, [], 0),
    "swap through a scalar": (
        "for i in range(7):\n  t = A[0, i]\n  A[0, i] = B[0, i]\n  B[0, i] = t",
        {},
        [],
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_form(isolate, name):
    body, shapes, products, maps = CASES[name]
    isolation = isolate(function(body, **shapes))
    assert summary(isolation) == products
    assert maps in (None, len(isolation.maps))
    assert summary(isolate_products(isolation.func)) == products


@pytest.mark.parametrize(("start", "keeps_nan"), [("C[i, j] * alpha", True), ("0.0", False)])
def test_only_a_stored_zero_clears_a_nan(start, keeps_nan):
    func = function(f"for i, j in T.grid(5, 6): C[i, j] = {start}\n{UPDATE}", "float32")
    zero = tirx.FloatImm("float32", 0)
    func = func.with_body(substitute(func.body, {func.params[0]: zero}))
    isolation = isolate_products(func)
    inputs = host.sample_inputs(func)[0] | {"arg3": np.full((8, 8), np.nan, np.float32)}
    assert summary(isolation) == [(5, 6, 7, True)]
    assert (np.isnan(host.run(isolation.func, inputs)["arg3"][:5, :6]) == keeps_nan).all()


def test_flat_buffers_get_their_shapes_back():
    body = "for x in range(30): C[x] = 0\nfor i, k, j in T.grid(5, 7, 6): C[j+i*6] += A[k+i*7] * B[j+k*6]\nD[0, 0] = B[alpha % 42]"
    isolation = isolate_products(function(body, A=(35,), B=(42,), C=(30,)))
    assert summary(isolation) == [(5, 6, 7, True)]
    assert [list(x.ty.shape) for x in isolation.func.params[1:4]] == [[5, 7], [42], [5, 6]]


def test_te_with_int64_indices(isolate):
    m, n, k = (tirx.IntImm("int64", size) for size in (5, 6, 7))
    a, b = te.placeholder((m, k), "int8"), te.placeholder((k, n), "int8")
    wide = te.compute((m, k), lambda i, j: a[i, j].astype("int32"))
    r = te.reduce_axis((tirx.IntImm("int64", 0), k))
    c = te.compute((m, n), lambda i, j: te.sum(wide[i, r] * b[r, j].astype("int32"), axis=r))
    isolation = isolate(te.create_prim_func([a, b, te.compute((m, n), lambda *x: te.max(c[x], 0))]))
    assert summary(isolation) == [(5, 6, 7, True)]
    assert not isolation.func.body.block.alloc_buffers
    assert {str(x.loop_var.ty.dtype) for x in find_all(isolation.func, tirx.For)} == {"int32"}


PRIMITIVES = {
    "tile": lambda s, block, i, j, k: s.reorder(k, *s.split(j, [None, 4])),
    "fuse": lambda s, block, i, j, k: s.annotate(s.fuse(i, j), "note", 1),
    "blockize": lambda s, block, i, j, k: s.blockize(j),
    "cache_read": lambda s, block, i, j, k: s.cache_read(block, 1, "global"),
    "cache_write": lambda s, block, i, j, k: s.cache_write("map0", 0, "global"),
    "vectorize": lambda s, block, i, j, k: (s.reorder(k, j), s.vectorize(j)),
    "parallel": lambda s, block, i, j, k: s.parallel(i),
}


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_tvm_primitives_apply_amid_host_statements(primitive):
    start = "for i, j in T.grid(5, 6): C[i, j] = D[t, j]"
    after = "B[0, 0] = C[1, 1]\nfor i in range(8): D[0, i] = C[0, i]"
    func = function(f"for t in range(2):\n  A[0, t] = C[t, 0]\n  {start}\n  {UPDATE}\n{after}")
    # TVM's check of a parallel loop takes only a block with a T.init for a reduction.
    checks = primitive not in ("vectorize", "parallel")
    schedule = s_tir.Schedule(isolate_products(func).func, enable_check=checks)
    block = schedule.get_sblock("product0")
    PRIMITIVES[primitive](schedule, block, *schedule.get_loops(block))
    inputs = host.sample_inputs(func)[0]
    host.check_equal(host.run(func, inputs), host.run(schedule.mod["main"], inputs), primitive)


def test_time_is_linear_in_the_products():
    def seconds(count):
        pair = f"for i, j in T.grid(5, 6): C[i, j] *= alpha\n{UPDATE}\n"
        func, start = function(pair * count), time.process_time()
        assert len(isolate_products(func).products) == count
        return time.process_time() - start

    assert seconds(100) < 25 * seconds(10)
