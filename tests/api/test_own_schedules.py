"""Our primitives among TVM's, on the user's own blocks and on those of `create_schedule`."""

import pytest
from support.te_products import assert_on_fabric, check_matmul, matmul
from tvm import s_tir, te, tirx

import tvm_cgra
from tvm_cgra import CgraError, VerificationError, schedules
from tvm_cgra.target.intrinsics import intrinsic_name
from tvm_cgra.target.legality import table_for


def rows(sch, block):
    schedules.accumulate_from_beta(sch, block)
    schedules.tensorize_tile(sch, schedules.block_rows(sch, block))


def panels(sch, block):
    i, j, k = sch.get_loops(block)
    j_outer, j_inner = sch.split(j, [None, 8])
    k_outer, k_inner = sch.split(k, [None, 5])
    sch.reorder(j_outer, k_outer, i, j_inner, k_inner)
    schedules.stream_product(sch, block, schedules.Plan(2, 2, order="diagonals", pack_b=True))


def cached(sch, block):
    sch.cache_read(block, 1, "global")
    sch.cache_write(block, 0, "global")
    schedules.tensorize_tile(sch, schedules.block_tile(sch, block))


def tensorized(sch, block, a="int32", b="int32"):
    i, j, k = sch.get_loops(block)
    (i_outer, i_inner), (j_outer, j_inner) = sch.split(i, [None, 4]), sch.split(j, [None, 4])
    sch.reorder(i_outer, j_outer, i_inner, j_inner, k)
    if sch.get(block).init is not None:
        sch.decompose_reduction(block, i_outer)
    tile = table_for("cgra").resolve_product(m=4, n=4, a=a, b=b, accumulator="int32")
    sch.tensorize(i_inner, intrinsic_name(tile, 16))


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("steps", [rows, panels, cached, tensorized])
def test_a_schedule_on_the_users_own_block(steps, index):
    func = matmul(index=index)
    sch = s_tir.Schedule(func)
    steps(sch, sch.get_sblock("C"))
    kernel = tvm_cgra.compile(func, schedule=sch, require_offload=True)
    assert_on_fabric(kernel)
    check_matmul(kernel)


@pytest.mark.parametrize("steps", [rows, panels, tensorized])
def test_a_schedule_on_the_isolated_block(steps):
    func = matmul(index="int64")
    sch = tvm_cgra.create_schedule(func)
    steps(sch, sch.get_sblock("product0"))
    kernel = tvm_cgra.compile(func, schedule=sch)
    assert_on_fabric(kernel)
    check_matmul(kernel)


def test_tensorize_with_a_narrow_intrinsic():
    types = {"a": "uint8", "b": "int8"}
    func = matmul(**types)
    sch = s_tir.Schedule(func)
    tensorized(sch, sch.get_sblock("C"), **types)
    kernel = tvm_cgra.compile(func, schedule=sch)
    assert kernel.report.products[0].intrinsics == ("cgra_mma_4x4_u8_s8",)
    check_matmul(kernel, **types)


def test_own_blocks_of_symbolic_shape_with_an_elementwise_nest():
    func = matmul("m", "n", "k", index="int64", relu=True)
    sch = s_tir.Schedule(func)
    rows(sch, "C")
    schedules.stream_elementwise(sch, "D")
    kernel = tvm_cgra.compile(func, schedule=sch)
    assert_on_fabric(kernel)
    assert len(kernel.report.elementwise) == 1
    check_matmul(kernel, 11, 6, 7, relu=True)


def test_the_report_says_which_own_block_is_offloaded():
    def times(left, right, name):
        k = te.reduce_axis((0, 8))
        return te.compute((8, 8), lambda i, j: te.sum(left[i, k] * right[k, j], k), name)

    a, b = (te.placeholder((8, 8), "int32", name) for name in "AB")
    func = te.create_prim_func([a, b, times(times(a, b, "layer"), b, "layer_2")])
    sch = s_tir.Schedule(func)
    rows(sch, "layer_2")
    products = tvm_cgra.compile(func, schedule=sch).report.products
    assert [product.placement for product in products] == ["host", "cgra"]


@pytest.mark.parametrize("other", [{"m": 13}, {"a": "int8"}, {"relu": True}, {"m": "m"}], ids=str)
def test_a_schedule_with_other_parameters_is_refused(other):
    with pytest.raises(CgraError, match="the schedule is of another function"):
        tvm_cgra.compile(matmul(), schedule=tvm_cgra.create_schedule(matmul(**other)))


def test_a_schedule_with_another_body_fails_verification():
    func = matmul()
    other = func.with_body(tirx.BufferStore(func.params[2], 1, [0, 0]))
    with pytest.raises(VerificationError, match="the scheduled function"):
        tvm_cgra.compile(func, schedule=tvm_cgra.create_schedule(other))
