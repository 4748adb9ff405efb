import ml_dtypes
import numpy as np
import pytest
from tvm import tirx

from tvm_cgra import host
from tvm_cgra.errors import VerificationError
from tvm_cgra.ir.build import nothing


def check(expected, actual, **options):
    host.check_equal({"arg2": expected}, {"arg2": actual}, "the schedule", **options)


def summed(a, b, order):
    total = np.zeros((a.shape[0], b.shape[1]), a.dtype)
    for k in order:
        total += a[:, k, None] * b[k]
    return total


def operands(dtype, m, n, k, seed=0):
    params = [tirx.decl_buffer(shape, dtype) for shape in ((m, k), (k, n))]
    return host.sample_inputs(tirx.PrimFunc(params, nothing()), seed)[0].values()


def test_the_first_wrong_integer_is_named():
    expected = np.zeros((600, 600), np.int64)
    actual = expected.copy()
    check(expected, actual)
    actual[599, 0] = actual[400, 3] = 1
    message = r"the schedule differs .* arg2\[400, 3\] is 1, expected 0 \(2 of 360,000"
    with pytest.raises(VerificationError, match=message):
        check(expected, actual)


def test_missing_and_misshapen_outputs_are_wrong():
    with pytest.raises(VerificationError, match="gives no arg0"):
        host.check_equal({"arg0": np.zeros(1)}, {}, "it")
    with pytest.raises(VerificationError, match=r"as float64 \(2, 1\)"):
        check(np.zeros(2), np.zeros((2, 1)))


@pytest.mark.parametrize(
    ("dtype", "depth"), [("float64", 4000), ("float32", 4000), ("float16", 128), ("bfloat16", 24)]
)
def test_reordered_sums_pass_and_a_dropped_term_does_not(dtype, depth):
    a, b = operands(dtype, 24, 24, depth)
    expected, reordered = summed(a, b, range(depth)), summed(a, b, reversed(range(depth)))
    assert (expected != reordered).any()
    check(expected, reordered)
    check(
        np.maximum(expected, np.zeros_like(expected)),
        np.maximum(reordered, np.zeros_like(expected)),
    )
    check(summed(expected, b, range(24)), summed(reordered, b, range(24)))
    with pytest.raises(VerificationError):
        check(expected, summed(a, b, range(1, depth)))


def test_a_lone_sum_that_cancels_passes():
    check(np.float32([3e-4]), np.float32([3e-4 + 1e-6]))


def test_one_huge_element_hides_no_other():
    expected = np.append(np.ones(99, np.float32), np.float32(1e20))
    with pytest.raises(VerificationError, match=r"arg2\[0\]"):
        check(expected, expected + np.float32(0.1))


def test_cut_mantissas_widen_the_tolerance():
    a, b = operands("float32", 24, 24, 64)
    cut = [(x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b)]
    check(a @ b, cut[0] @ cut[1], mantissa_bits=10)
    with pytest.raises(VerificationError):
        check(a @ b, cut[0] @ cut[1])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("left", "right"), [(np.nan, 0), (np.inf, -np.inf), (np.inf, 1e38)])
def test_nans_and_infinities_must_match(dtype, left, right):
    check(np.array([np.nan, left], dtype), np.array([-np.nan, left], dtype))
    for expected, actual in ((left, right), (right, left)):
        with pytest.raises(VerificationError, match="arg2 is"):
            check(np.array(expected, dtype), np.array(actual, dtype))
