import pytest
from support.fabric import array
from support.products import Case


@pytest.mark.parametrize("schedule", ["auto", "rows3"])
def test_more_ports_give_fewer_cycles(schedule):
    case = Case("s32", "s32", 42, 40, 48, transposed="b", alpha=3, beta=5)
    cycles = []
    for rows, columns in [(2, 2), (4, 4), (4, 6), (8, 8)]:
        device = array(rows, columns, banks=16)
        kernel = case.compile(target=device, schedule=schedule)
        assert "not been checked against RTL" in str(kernel.report)
        cycles.append(case.check(kernel))
    assert cycles == sorted(set(cycles), reverse=True)


@pytest.mark.parametrize("ports, rows", [(2, 1), (4, 3), (6, 5), (8, 7)])
def test_row_blocking_leaves_one_port_to_b(ports, rows):
    kernel = Case("s32", "s32", 105, 2, 4).compile(target=array(ports, ports), schedule="rows3")
    assert kernel.report.products[0].intrinsics == (f"cgra_mma_{rows}x1_s32_s32",)
