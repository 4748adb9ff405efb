import numpy as np
import pytest
from tvm import te, tirx

import tvm_cgra
from tvm_cgra.schedules import stream_elementwise

# Each formula serves both TE and numpy.
FORMULAS = {
    "bias and ReLU": lambda x, row, column, most: most(x + row, 0),
    "rank-one update": lambda x, row, column, most: x + column * row,
    "bits": lambda x, row, column, most: ((x << 3) ^ row) - (x & 255),
}


def streamed(formula, m, n, dtype="int32", **options):
    x, row, column = (te.placeholder(shape, dtype) for shape in [(m, n), (n,), (m,)])
    out = te.compute((m, n), lambda i, j: formula(x[i, j], row[j], column[i], tirx.max))
    func = te.create_prim_func([x, row, column, out])
    sch = tvm_cgra.create_schedule(func)
    stream_elementwise(sch, "map0", **options)
    return tvm_cgra.compile(func, schedule=sch)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("m, n, stage_rows", [(7, 5, False), (4, 33, True), (2, 17_001, False)])
def test_streamed_nests_agree_with_numpy(name, m, n, stage_rows):
    kernel = streamed(FORMULAS[name], m, n, stage_rows=stage_rows)
    rng = np.random.default_rng(0)
    x, row, column = (rng.integers(-(2**31), 2**31, s, np.int32) for s in [(m, n), n, m])
    out = np.zeros_like(x)
    kernel(x, row, column, out)
    np.testing.assert_array_equal(out, FORMULAS[name](x, row, column[:, None], np.maximum))
    assert kernel.report.cycles.launches > 0
    assert len(kernel.report.elementwise) == 1


@pytest.mark.parametrize(
    "formula, dtype, reason",
    [
        (lambda x, row, column, most: x >> 2, "int32", "has no operation"),
        (lambda x, row, column, most: most(x, row), "int32", "has no operation"),
        (lambda x, row, column, most: x + row, "float32", "writes consecutive words"),
    ],
)
def test_what_the_fabric_lacks_is_named(formula, dtype, reason):
    with pytest.raises(tvm_cgra.ScheduleError, match=f"stream_elementwise: the fabric {reason}"):
        streamed(formula, 4, 8, dtype)
