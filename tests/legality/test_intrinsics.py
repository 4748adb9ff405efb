"""TVM's own `tensorize` takes the registered intrinsics, and they compute what they describe."""

import numpy as np
import pytest
import tvm
from support.mma import DPAS_ROWS, expected_product, matmul, numpy_type, random_inputs
from tvm import s_tir, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.errors import ScheduleError
from tvm_cgra.ir.visit import find_all, perfect_nest
from tvm_cgra.target.intrinsics import Form, intrinsic_name
from tvm_cgra.target.intrinsics.packed import builtin
from tvm_cgra.target.intrinsics.tile import Matrix, tile_function
from tvm_cgra.target.legality import Operand, Request, table_for
from tvm_cgra.target.legality.rows import dtype_holding
from tvm_cgra.target.plan import TILE

CGRA = table_for("cgra")


def resolved(table, row, m, n=None):
    a, b = dtype_holding(row.a), dtype_holding(row.b)
    return table.resolve_product(m=m, n=n, a=a, b=b, accumulator=row.accumulator)


def tensorize(sch, tile, name):
    """Split off a tile of these sizes, leaving the loops of its unit sides outside."""
    outer, inner = [], []
    for axis, size in zip(sch.get_loops(sch.get_sblock("product")), tile, strict=True):
        parts = sch.split(axis, [None, size]) if size > 1 else [axis]
        outer += parts[:1]
        inner += parts[1:]
    if not inner:
        outer[-1], *inner = sch.split(outer[-1], [None, 1])
    sch.reorder(*outer, *inner)
    sch.tensorize(inner[0], name)
    return sch.mod["main"]


def assert_computes(func, row, *sizes):
    inputs = random_inputs(np.random.default_rng(0), row, *sizes)
    wanted = expected_product(row, *inputs.values())
    np.testing.assert_array_equal(host.run(func, inputs)["arg2"], wanted)


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("tile", CGRA.tiles, ids=str)
def test_every_cgra_tile_becomes_one_annotated_nest(tile, k):
    row = CGRA.rows[0]
    intrinsic = resolved(CGRA, row, tile.m, tile.n)
    sizes = 2 * tile.m, 3 * tile.n, 2 * k
    sch = s_tir.Schedule(matmul(*sizes, "int32", "int32", "int32"))
    func = tensorize(sch, (tile.m, tile.n, k), intrinsic_name(intrinsic, k))

    [nest] = [loop for loop in find_all(func, tirx.For) if TILE in loop.annotations]
    assert nest.annotations[TILE] == f"cgra_mma_{tile}_s32_s32"
    extents = [int(loop.extent) for loop in perfect_nest(nest)[0]]
    assert extents == ([size for size in (tile.m, tile.n, k) if size > 1] or [1])
    assert_computes(func, row, *sizes)


@pytest.mark.parametrize("signless", [False, True])
@pytest.mark.parametrize("row", CGRA.rows[3::7], ids=lambda row: row.name)
def test_cgra_operand_types(row, signless):
    forms = {"a": Form(row.storage.a), "b": Form(row.storage.b)} if signless else {}
    name = intrinsic_name(resolved(CGRA, row, 3, 1), 7, **forms)
    sch = s_tir.Schedule(matmul(6, 3, 7, row.a, row.b, "int32", signless=signless))
    assert_computes(tensorize(sch, (3, 1, 7), name), row, 6, 3, 7)


def test_a_transposed_copy_in_another_scope():
    sch = s_tir.Schedule(matmul(4, 6, 5, "int32", "int32", "int32"))
    block = sch.get_sblock("product")
    sch.cache_read(block, 2, "global.interleaved")
    sch.transform_layout(block, ("read", 2), lambda k, j: (j, k))
    form = Form(scope="global.interleaved", transposed=True)
    name = intrinsic_name(resolved(CGRA, CGRA.rows[0], 2, 2), 5, b=form)
    assert_computes(tensorize(sch, (2, 2, 5), name), CGRA.rows[0], 4, 6, 5)


def test_a_block_of_another_signedness_does_not_match():
    name = intrinsic_name(
        CGRA.resolve_product(m=2, n=2, a="int8", b="int8", accumulator="int32"), 4
    )
    sch = s_tir.Schedule(matmul(2, 2, 4, "int8", "uint8", "int32", signless=True))
    with pytest.raises(s_tir.ScheduleError, match="match"):
        tensorize(sch, (2, 2, 4), name)


@pytest.mark.parametrize(("table", "row"), DPAS_ROWS.values(), ids=DPAS_ROWS)
def test_every_dpas_row_tensorizes_a_plain_product(table, row):
    intrinsic = resolved(table, row, 4)
    assert intrinsic_name(intrinsic) == intrinsic.name
    sizes = 8, 2 * intrinsic.n, 2 * row.k
    sch = s_tir.Schedule(matmul(*sizes, row.a, row.b, row.accumulator))
    assert_computes(tensorize(sch, (4, intrinsic.n, row.k), intrinsic.name), row, *sizes)


def test_a_double_subgroup_built_in_runs_under_tvms_own_pipeline():
    two = Operand("int32", 2)
    request = Request(
        k=32,
        result=two,
        a=Operand("int16", 2),
        b=Operand("int32", 4),
        c=two,
        flags=49,
        subgroup_size=32,
    )
    intrinsic = table_for("dpas-simd16").resolve(request)
    sch = s_tir.Schedule(matmul(8, 16, 64, "int8", "uint8", "int32"))
    func = tensorize(sch, (4, 16, 32), intrinsic_name(intrinsic))
    arrays = random_inputs(np.random.default_rng(0), intrinsic.row, 8, 16, 64).values()
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.compile(func, "llvm")(*tensors)
    np.testing.assert_array_equal(tensors[2].numpy(), expected_product(intrinsic.row, *arrays))


def packed_along_rows(matrix, element, storage):
    """Little-endian memory puts lower indices in lower bits."""
    if element.endswith("int4"):
        nibbles = matrix.view(np.uint8) & 0xF
        matrix = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    return np.ascontiguousarray(matrix).view(storage)


@pytest.mark.parametrize(("table", "row"), DPAS_ROWS.values(), ids=DPAS_ROWS)
def test_built_ins_read_lower_indices_from_lower_bits(table, row):
    intrinsic = resolved(table, row, 2)
    a, b, c = random_inputs(np.random.default_rng(1), row, 2, intrinsic.n, row.k).values()
    inputs = {
        "arg0": packed_along_rows(a, row.a, row.storage.a),
        "arg1": packed_along_rows(b.T, row.b, row.storage.b).T,
        "arg2": c,
    }
    matrices = [
        Matrix(tirx.decl_buffer(array.shape, array.dtype.name, key), array.dtype.name)
        for key, array in inputs.items()
    ]
    result = host.run(tile_function(*matrices, builtin(intrinsic, *matrices)), inputs)["arg2"]
    assert result.dtype == numpy_type(row.accumulator)
    np.testing.assert_array_equal(result, expected_product(row, a, b, c))


@pytest.mark.parametrize(("target", "k"), [("cgra", None), ("cgra", 0), ("dpas-simd8", 16)])
def test_a_wrong_k_is_refused(target, k):
    intrinsic = table_for(target).resolve_product(a="int8", b="int8", accumulator="int32")
    with pytest.raises(ScheduleError, match=f"K is {k}, but {intrinsic.name} takes"):
        intrinsic_name(intrinsic, k)


def test_an_accumulator_of_another_type_is_refused():
    with pytest.raises(ScheduleError, match="C is int16, but cgra_mma_1x1_s32_s32 takes int32"):
        intrinsic_name(resolved(CGRA, CGRA.rows[0], 1, 1), 4, c=Form("int16"))


def test_a_built_in_packs_the_converted_value_of_a_wider_buffer():
    @T.prim_func(s_tir=True)
    def func(
        A: T.Buffer((2, 16), "float32"),
        B: T.Buffer((16, 8), "float16"),
        C: T.Buffer((2, 8), "float32"),
    ):
        for i, j, k in T.grid(2, 8, 16):
            with T.sblock("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] += T.cast(T.cast(A[vi, vk], "float16"), "float32") * T.cast(
                    B[vk, vj], "float32"
                )

    table, row = DPAS_ROWS["dpas-simd8-fdpas_hf_hf"]
    name = intrinsic_name(resolved(table, row, 2), a=Form("float32"))
    inputs = random_inputs(np.random.default_rng(0), row, 2, 8, 16)
    inputs["arg0"] = inputs["arg0"].astype("float32") / 3
    result = host.run(tensorize(s_tir.Schedule(func), (2, 8, 16), name), inputs)
    np.testing.assert_array_equal(result["arg2"], host.run(func, inputs)["arg2"])
