import json

import numpy as np
import pytest
from support.products import Case
from support.te_products import matmul
from support.tuning import matmul as plain_matmul
from tvm import s_tir, tirx

import tvm_cgra
from tvm_cgra import ScheduleError, host
from tvm_cgra.ir.visit import find_all, same
from tvm_cgra.schedules import (
    Plan,
    accumulate_from_beta,
    apply_decisions,
    block_rows,
    block_tile,
    stream_product,
    tensorize_tile,
)

BLOCK = "product0"


def gemm(m=10, n=6, k=8, beta=5):
    case = Case("s32", "s32", m, n, k, alpha=3, beta=beta)
    func = tvm_cgra.import_text(case.mlir())
    return case, func, tvm_cgra.create_schedule(func)


def assert_right(case, func):
    inputs = case.inputs()
    np.testing.assert_array_equal(host.run(func, inputs)["arg2"], case.expected(inputs))


def finished(sch):
    return apply_decisions(sch.mod["main"])


def block_names(func):
    return [block.name_hint for block in find_all(func.body, s_tir.SBlock)]


def rows3(sch):
    accumulate_from_beta(sch, BLOCK)
    return tensorize_tile(sch, block_rows(sch, BLOCK))


def diagonals(sch):
    accumulate_from_beta(sch, BLOCK)
    stream_product(sch, BLOCK, Plan(2, 2, "diagonals"))


def test_the_module_is_right_after_every_step():
    case, _, sch = gemm()
    accumulate_from_beta(sch, BLOCK)
    assert_right(case, sch.mod["main"])
    tile = block_rows(sch, BLOCK)
    assert_right(case, sch.mod["main"])
    assert tensorize_tile(sch, tile) == "cgra_mma_3x1_s32_s32"
    assert_right(case, sch.mod["main"])
    assert_right(case, finished(sch))


@pytest.mark.parametrize("m, tiles", [(9, [3]), (10, [3, 1]), (11, [3, 2]), (2, [2]), (1, [1])])
def test_left_over_rows_get_their_own_block(m, tiles):
    case, func, sch = gemm(m)
    rows3(sch)
    kernel = tvm_cgra.compile(func, schedule=sch)
    assert kernel.report.products[0].intrinsics == tuple(f"cgra_mma_{r}x1_s32_s32" for r in tiles)
    assert "T.where" not in finished(sch).script()
    case.check(kernel)


def test_the_scaling_loop_goes_and_c_is_stored_once():
    case, _, sch = gemm(9)
    accumulate_from_beta(sch, BLOCK)
    block_rows(sch, BLOCK)
    func = finished(sch)
    assert "product0_init" in block_names(sch.mod["main"])
    assert "product0_init" not in block_names(func)
    start, update, store = find_all(func.body, tirx.BufferStore)
    assert [s.buffer.name for s in (start, update, store)] == ["acc", "acc", "C"]
    assert str(start.value).endswith("C[vi, vj] * 5")
    assert_right(case, func)


@pytest.mark.parametrize("steps", [rows3, diagonals])
def test_a_trace_replays_through_json(steps):
    _, func, sch = gemm()
    steps(sch)
    again = tvm_cgra.create_schedule(func)
    s_tir.Trace.apply_json_to_schedule(
        json.loads(json.dumps(sch.trace.as_json(), default=int)), again
    )
    assert same(finished(again), finished(sch))


@pytest.mark.parametrize("steps", [rows3, diagonals])
def test_the_pass_can_run_twice(steps):
    _, _, sch = gemm()
    steps(sch)
    assert same(apply_decisions(finished(sch)), finished(sch))


def split_the_sum(sch):
    i, j, k = sch.get_loops(BLOCK)
    outer, inner = sch.split(k, [None, 3])
    sch.reorder(outer, i, j, inner)


def split_the_columns(sch):
    i, j, _ = sch.get_loops(BLOCK)
    outer, inner = sch.split(j, [None, 4])
    sch.reorder(outer, i, inner)


def transpose_b(sch):
    block = sch.get_sblock(BLOCK)
    number = [region.source.name for region in sch.get(block).reads].index("B")
    sch.cache_read(block, number, "global")
    sch.transform_layout(block, ("read", number), lambda k, j: (j, k))


def square_tiles(sch):
    accumulate_from_beta(sch, BLOCK)
    tensorize_tile(sch, block_tile(sch, BLOCK))


@pytest.mark.parametrize("ours", [rows3, square_tiles, diagonals])
@pytest.mark.parametrize("theirs", [split_the_sum, split_the_columns, transpose_b])
def test_tvms_primitives_compose_with_ours_and_change_the_program(theirs, ours):
    case, func, plain = gemm()
    ours(plain)
    sch = tvm_cgra.create_schedule(func)
    theirs(sch)
    ours(sch)
    kernels = [tvm_cgra.compile(func, schedule=each, require_offload=True) for each in (plain, sch)]
    assert case.check(kernels[0]) != case.check(kernels[1])


def cache_write(sch):
    sch.cache_write(sch.get_sblock(BLOCK), 0, "global")


def pad_einsum(sch):
    sch.pad_einsum(sch.get_sblock(BLOCK), [4, 4, 3])


@pytest.mark.parametrize("beta", [0, 1, 5])
@pytest.mark.parametrize("trap", [cache_write, pad_einsum])
@pytest.mark.parametrize("ours", [rows3, diagonals, lambda sch: accumulate_from_beta(sch, BLOCK)])
def test_what_tvm_miscompiles_is_right_or_refused(ours, trap, beta):
    case, _, sch = gemm(beta=beta)
    ours(sch)
    try:
        trap(sch)
        func = finished(sch)
    except (ScheduleError, s_tir.ScheduleError, RuntimeError):
        return
    assert_right(case, func)


def test_cache_write_cannot_lose_the_start_of_a_product_without_scaling():
    sch = tvm_cgra.create_schedule(tvm_cgra.import_text(plain_matmul()))
    block_rows(sch, BLOCK)
    with pytest.raises(s_tir.ScheduleError, match="written by single block"):
        cache_write(sch)
    assert "product0_init" not in block_names(finished(sch))


def twice(step):
    return lambda sch: [step(sch), step(sch)]


@pytest.mark.parametrize(
    "steps, message",
    [
        (lambda sch: block_rows(sch, "product0_init"), "block_rows: .* is not a matrix product"),
        (lambda sch: block_rows(sch, "nothing"), "block_rows: .*nothing"),
        (lambda sch: block_rows(sch, BLOCK, 0), "block_rows: rows must be a positive integer"),
        (twice(lambda sch: block_tile(sch, BLOCK)), "block_tile: .* is already blocked"),
        (twice(lambda sch: accumulate_from_beta(sch, BLOCK)), "from_beta: it was already applied"),
        (lambda sch: tensorize_tile(sch, block_rows(sch, BLOCK, 5)), "tensorize_tile: M is 5"),
        (twice(lambda sch: stream_product(sch, BLOCK, Plan(2, 2))), "already runs on the fabric"),
    ],
)
def test_a_primitive_that_does_not_apply_says_why(steps, message):
    with pytest.raises(ScheduleError, match=message):
        steps(gemm()[2])


def test_a_float_tile_gets_the_tables_diagnosis():
    sch = tvm_cgra.create_schedule(matmul(a="float32", b="float32", out="float32"))
    with pytest.raises(ScheduleError, match="accumulator is float32, but the cgra target takes"):
        rows3(sch)
