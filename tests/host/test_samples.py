"""Finding inputs that stay in bounds, and the reference that judges them."""

import numpy as np
import pytest
from tvm import ir, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.errors import CgraError, Location
from tvm_cgra.ir.build import loop, sequence, when


def scalars(names):
    return [tirx.Var(name, "int32") for name in names.split()]


def buffer(*shape, dtype="int32"):
    return tirx.decl_buffer(
        [tirx.Var("d", "int32") if extent == "?" else extent for extent in shape], dtype
    )


def product(params, sizes, a, b, c):
    """`c(i, j) += a(i, k) * b(k, j)`, where each gives a load."""

    def update(i, j, k):
        out = c(i, j)
        return tirx.BufferStore(out.source, out + a(i, k) * b(k, j), out.indices)

    m, n, depth = sizes
    nest = loop(
        "i", m, lambda i: loop("j", n, lambda j: loop("k", depth, lambda k: update(i, j, k)))
    )
    return tirx.PrimFunc(params, nest)


def matrix_product(params, sizes):
    a, b, c = params[:3]
    return product(params, sizes, lambda i, k: a[i, k], lambda k, j: b[k, j], lambda i, j: c[i, j])


def checked_samples(func):
    cases, reference = host.sample_inputs(func), host.Reference(func)
    for case in cases:
        reference(case)
    return cases


def values(case, *numbers):
    return [int(case[f"arg{number}"]) for number in numbers]


def test_a_static_function_gets_one_seeded_case_of_full_range_data():
    types = ["int32", "int4", "bool", "bfloat16"]
    params = [
        *(buffer(40, 40, dtype=t) for t in types),
        tirx.Var("a", "int4"),
        tirx.Var("b", "float32"),
    ]
    func = tirx.PrimFunc(params, sequence([]))
    (case,) = checked_samples(func)
    assert case["arg0"].min() < -(2**30) and case["arg0"].max() > 2**30
    assert set(case["arg1"].ravel()) == set(range(-8, 8))
    assert set(case["arg2"].ravel()) == {False, True}
    assert 0.5 <= abs(case["arg3"]).min() <= abs(case["arg3"]).max() <= 1
    assert not {case["arg4"], case["arg5"]} & {0, 1}
    assert (host.sample_inputs(func)[0]["arg0"] == case["arg0"]).all()
    assert (host.sample_inputs(func, seed=1)[0]["arg0"] != case["arg0"]).any()


def test_sizes_are_distinct_and_the_first_are_the_largest():
    sizes = scalars("m n k")
    cases = checked_samples(matrix_product([*(buffer("?", "?") for _ in "abc"), *sizes], sizes))
    chosen = np.array([values(case, 3, 4, 5) for case in cases])
    assert len(chosen) >= 4 and all(len(set(row)) == 3 for row in chosen)
    assert (chosen[0] == chosen.max(axis=0)).all() and 24 <= chosen[0].min() <= chosen.max() <= 48
    assert {0, 1} <= set(chosen.ravel())
    assert any(case["arg0"].shape[1] > case["arg5"] for case in cases)


def test_dimensions_that_bound_loops_are_matched_by_the_others():
    a, b, c = (buffer("?", "?") for _ in "abc")
    cases = checked_samples(
        matrix_product([a, b, c], [a.ty.shape[0], c.ty.shape[1], b.ty.shape[0]])
    )
    assert len(cases) >= 4 and min(cases[0]["arg0"].shape) >= 24


def test_sizes_come_close_to_static_extents():
    sizes = scalars("m n k")
    func = matrix_product([buffer(10, 20), buffer(20, 100), buffer(10, 100), *sizes], sizes)
    m, n, k = values(checked_samples(func)[0], 3, 4, 5)
    assert 8 <= m <= 10 and n >= 24 and 17 <= k <= 20


@pytest.mark.parametrize("extent", ["?", 400])
def test_leading_dimensions_step_over_their_rows(extent):
    a, b, c = (buffer(extent) for _ in "abc")
    m, n, k, lda, ldb, ldc, start = params = scalars("m n k lda ldb ldc start")
    func = product(
        [a, b, c, *params],
        [m, n, k],
        lambda i, k: a[start + i * lda + k],
        lambda k, j: b[k * ldb + j],
        lambda i, j: c[i + ldc * j],
    )
    chosen = [values(case, 3, 4, 5, 6, 7, 8) for case in checked_samples(func)]
    assert min(chosen[0][:3]) >= (24 if extent == "?" else 10)
    for m, n, k, lda, ldb, ldc in chosen:
        assert not m * n * k or (lda >= k and ldb >= n and ldc >= m)
    assert chosen[0][3] > chosen[0][2]


def test_a_lower_bound_leaves_the_loop_something_to_do():
    data, (low, high) = buffer(100), scalars("low high")
    body = loop("i", high - low, lambda i: tirx.BufferStore(data, data[i + low] * 3, [i + low]))
    low, high = values(checked_samples(tirx.PrimFunc([data, low, high], body))[0], 1, 2)
    assert low > 0 and high - low >= 24


def test_loaded_subscripts_and_bounds_are_in_bounds_and_other_data_is_not_narrowed():
    @T.prim_func(s_tir=True)
    def gather(
        count: T.Buffer((), "int32"),
        places: T.Buffer((30,), "int8"),
        table: T.Buffer((12,), "int32"),
        out: T.Buffer((30,), "int32"),
    ):
        place = T.alloc_buffer((1,), "int32")
        for i in range(count[()]):
            place[0] = T.Cast("int32", places[i]) - 1
            if table[place[0]] > 0:
                out[i] = table[place[0]]

    first = checked_samples(gather)[0]
    assert first["arg0"] >= 24 and len(set(first["arg1"])) > 3
    assert abs(first["arg2"]).max() > 2**20


def test_both_sides_of_a_flag_are_tried():
    data, flag = buffer(1), tirx.Var("flag", "bool")
    func = tirx.PrimFunc([data, flag], when(flag, tirx.BufferStore(data, data[0] + 1, [0])))
    assert {bool(case["arg1"]) for case in checked_samples(func)} == {False, True}


def test_huge_arrays_are_filled_only_where_they_are_used():
    sizes = scalars("m n k")
    func = matrix_product([*(buffer(4000, 4000) for _ in "abc"), *sizes], sizes)
    first = host.sample_inputs(func)[0]
    m, _, k = values(first, 3, 4, 5)
    assert first["arg0"][:m, :k].all() and np.count_nonzero(first["arg0"]) < 5000


def test_deep_nests_get_smaller_sizes():
    data, (n,) = buffer(1), scalars("n")
    body = tirx.BufferStore(data, data[0] + 1, [0])
    for _ in range(7):
        body = loop("i", n, lambda _, inner=body: inner)
    assert 4 <= checked_samples(tirx.PrimFunc([data, n], body))[0]["arg1"] <= 10


def test_a_function_with_no_valid_inputs_is_refused():
    data = buffer("?")
    size = data.ty.shape[0]
    func = tirx.PrimFunc([data], tirx.BufferStore(data, tirx.const(0), [size]))
    with pytest.raises(CgraError, match=r"found no inputs .* arg0 is out of bounds.*--bind"):
        host.sample_inputs(func)


@pytest.mark.parametrize("index", [-1, 8, 2**31 - 1])
def test_the_reference_locates_an_access_out_of_bounds(index):
    places, data = buffer(4), buffer(2, 8)
    span = ir.Span(ir.SourceName("kernel.mlir"), 7, 7, 12, 12)

    def body(i):
        return tirx.BufferStore(places, tirx.BufferLoad(data, [1, places[i]], span), [i])

    reference = host.Reference(tirx.PrimFunc([places, data], loop("i", 4, body)))
    table = np.arange(16, dtype=np.int32).reshape(2, 8)
    with pytest.raises(CgraError) as caught:
        reference({"arg0": np.int32([0, index, 1, 2]), "arg1": table})
    assert caught.value.location == Location("kernel.mlir", 7, 12)
    assert f"arg1 is out of bounds: index {index} in dimension 1, whose size is 8" in str(
        caught.value
    )
    outputs = reference({"arg0": np.int32([0, 7, 1, 2]), "arg1": table})
    assert list(outputs) == ["arg0", "arg1"] and outputs["arg0"].tolist() == [8, 15, 9, 10]


def test_the_reference_respects_guards_and_reports_assertions():
    @T.prim_func(s_tir=True)
    def padded(A: T.Buffer((4,), "int32"), B: T.Buffer((6,), "int32"), n: T.int32):
        assert n != 5, "five is unlucky"
        for i in range(n):
            B[i] = T.if_then_else(i >= 1 and i < 5, A[i - 1], 0)

    reference = host.Reference(padded)
    arrays = {"arg0": np.int32([1, 2, 3, 4]), "arg1": np.ones(6, np.int32)}
    assert reference({**arrays, "arg2": 6})["arg1"].tolist() == [0, 1, 2, 3, 4, 0]
    with pytest.raises(CgraError, match="an assertion fails: five is unlucky"):
        reference({**arrays, "arg2": 5})
    with pytest.raises(CgraError, match="arg1 is out of bounds: index 6"):
        reference({**arrays, "arg2": 2**31 - 1})


def test_a_window_is_not_shrunk_to_nothing_with_its_image():
    image, window, out, (n, k) = buffer(12), buffer(3), buffer(12), scalars("n k")

    def update(i, j):
        return tirx.BufferStore(out, out[i] + image[i + j] * window[j], [i])

    body = loop("i", n - k + 1, lambda i: loop("j", k, lambda j: update(i, j)))
    n, k = values(checked_samples(tirx.PrimFunc([image, window, out, n, k], body))[0], 3, 4)
    assert n >= 9 and k >= 2
