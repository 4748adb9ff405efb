"""Every stage of the lowering computes the product, whatever the plan."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.products import Case
from support.tuning import matrices, product_nest

import tvm_cgra
from tvm_cgra import host
from tvm_cgra.schedules import Plan, stream_product

SIZES = st.integers(1, 13)
CASES = st.builds(
    Case,
    a=st.just("s32"),
    b=st.just("s32"),
    m=SIZES,
    n=SIZES,
    k=SIZES,
    transposed=st.sampled_from(["", "a", "b", "ab"]),
    window=st.booleans(),
    dynamic=st.booleans(),
    alpha=st.sampled_from([1, -77]),
    beta=st.sampled_from([0, 1, 2_000_000_011]),
)
PLANS = st.sampled_from([(2, 2), (2, 2), (3, 1), (1, 3), (1, 2), (1, 1)]).flatmap(
    lambda tile: st.builds(
        Plan,
        rows=st.just(tile[0]),
        columns=st.just(tile[1]),
        order=st.sampled_from(["diagonals", "cyclic", "tiles"]),
        transposed=st.booleans(),
        pack_a=st.booleans(),
        pack_b=st.booleans(),
        packer=st.sampled_from(["fabric", "host"]),
        epilogue=st.sampled_from(["host", "fabric"]),
        placement=st.sampled_from(["interleaved", "sums_bank", "two_banks", "three_banks"]),
        panel_rows=st.sampled_from([64, 3, 1]),
        a_words=st.sampled_from([512, 30, 5]),
        b_words=st.sampled_from([512, 30, 5]),
        depth=st.sampled_from([1000, 4]),
    )
)


def check_every_stage(case, kernel):
    inputs = case.inputs()
    for name, func in kernel.stages.items():
        if name != "driver":
            result = host.run(func, inputs)["arg2"]
            np.testing.assert_array_equal(result, case.expected(inputs), err_msg=name)
    case.check(kernel, inputs)


@settings(max_examples=16)
@given(CASES, PLANS)
@example(Case("s32", "s32", 13, 3, 5, beta=3), Plan(2, 2, "cyclic"))
@example(Case("s32", "s32", 4, 1, 1, beta=3), Plan(3, 1, "diagonals"))
def test_any_plan(case, plan):
    check_every_stage(case, case.compile(plan))


@pytest.mark.parametrize("scaling", ["before", "after"])
@pytest.mark.parametrize("m, n, bands", [(12, 14, 1), (7, 11, 1), (1, 1, 1), (15, 13, 3)])
def test_the_fabric_can_scale(scaling, m, n, bands):
    case = Case("s32", "s32", m, n, 5, alpha=7, beta=-3)
    check_every_stage(case, case.compile(Plan(2, 2, "cyclic", scaling=scaling, bands=bands)))


@pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])
@settings(max_examples=5)
@given(case=CASES)
def test_any_small_product(schedule, case):
    check_every_stage(case, case.compile(schedule=schedule))


@pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])
@pytest.mark.parametrize(
    "m, n, k",
    [(1, 1, 1), (4, 101, 200), (3, 2, 16_500), (2, 16_400, 2), (16_400, 1, 2), (1, 3, 70_000)],
)
def test_past_the_stream_registers(schedule, m, n, k):
    case = Case("s32", "s32", m, n, k, alpha=3, beta=5)
    case.check(case.compile(schedule=schedule))


@pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])
def test_one_kernel_serves_every_run_time_size(schedule):
    kernel = Case("s32", "s32", 1, 1, 1, dynamic=True, alpha=3, beta=5).compile(schedule=schedule)
    for m, n, k in [(0, 3, 3), (3, 0, 3), (5, 4, 0), (1, 1, 1), (150, 131, 40), (3, 5, 17_000)]:
        Case("s32", "s32", m, n, k, dynamic=True, alpha=3, beta=5).check(kernel)


def test_operands_may_lie_anywhere():
    case = Case("s32", "s32", 17, 19, 23, beta=5)
    kernel = case.compile()
    case.check(kernel, addresses={"arg0": 0x1004, "arg1": 0x7F08, "arg2": 0x3_000C})


def test_a_plan_must_fit_the_fabric():
    with pytest.raises(tvm_cgra.ScheduleError, match=r"must fit the fabric .*2x2.*not 4x4"):
        Case("s32", "s32", 8, 8, 8).compile(Plan(4, 4))


@pytest.mark.parametrize("field", [{"order": "spiral"}, {"depth": 0}])
def test_a_plan_names_its_wrong_field(field):
    with pytest.raises(tvm_cgra.ScheduleError, match=f"a plan's {next(iter(field))} must be"):
        Plan(2, 2, **field)


def test_products_with_one_graph_and_different_ports_get_their_own_bitstreams():
    func = tvm_cgra.import_text(
        matrices("ABCD", 12, *(product_nest("A", "B", c, 12) for c in "CD"))
    )
    sch = tvm_cgra.create_schedule(func)
    for block, placement in (("product0", "three_banks"), ("product1", "interleaved")):
        stream_product(sch, block, Plan(2, 2, "diagonals", placement=placement))
    a, b, c, d = np.random.default_rng(0).integers(-99, 99, (4, 12, 12), np.int32)
    expected = d + a @ b
    tvm_cgra.compile(func, schedule=sch)(a, b, c, d)
    np.testing.assert_array_equal(d, expected)
