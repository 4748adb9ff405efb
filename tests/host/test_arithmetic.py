"""Each operation against Python's integers or numpy's floats, unoptimised and optimised."""

import operator
import random

import ml_dtypes
import numpy as np
import pytest
from tvm import tirx

from tvm_cgra import host
from tvm_cgra.errors import CgraError
from tvm_cgra.host import executable
from tvm_cgra.host.elements import numpy_type
from tvm_cgra.host.scalars import literal, scalar_type
from tvm_cgra.ir.build import counted, loop, nothing, sequence
from tvm_cgra.ir.visit import dtype_of, find_all

INTEGERS = ["int4", "uint4", "int8", "uint16", "int24", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture(autouse=True, params=["unoptimised", "optimised"])
def opt_level(request, monkeypatch):
    if request.param == "optimised":
        monkeypatch.setattr(executable, "_STORES_WORTH_OPTIMISING", 0)


def elementwise(formulas, dtype, *operands):
    """The function that applies each of `formulas`, and its inputs."""
    size, i = len(operands[0]), tirx.Var("i", "int32")
    sources = [tirx.decl_buffer([size], dtype, "x") for _ in operands]
    types = [dtype_of(formula(*(source[i] for source in sources))) for formula in formulas]
    targets = [tirx.decl_buffer([size], result, "y") for result in types]

    def body(i):
        return sequence(
            tirx.BufferStore(target, formula(*(source[i] for source in sources)), [i])
            for target, formula in zip(targets, formulas, strict=True)
        )

    arrays = [*operands, *(np.zeros(size, numpy_type(scalar_type(t))) for t in types)]
    func = tirx.PrimFunc([*sources, *targets], loop("i", size, body))
    return func, {f"arg{n}": array for n, array in enumerate(arrays)}


def evaluate(formulas, dtype, *operands):
    return list(host.run(*elementwise(formulas, dtype, *operands)).values())[len(operands) :]


def pairs(values, dtype):
    array = np.array(values, dtype)
    return np.repeat(array, len(array)), np.tile(array, len(array))


def assert_same_floats(actual, expected):
    is_nan = np.isnan(expected.astype(np.float32))
    assert (np.isnan(actual.astype(np.float32)) == is_nan).all()
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual[~is_nan].view(bits), expected[~is_nan].view(bits))


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_operations(kind):
    mask = 63 if kind.bits > 32 else 31
    return {
        tirx.Add: operator.add,
        tirx.Sub: operator.sub,
        tirx.Mul: operator.mul,
        tirx.Min: min,
        tirx.Div: lambda a, b: truncated(a, b) if b else -1,
        tirx.Mod: lambda a, b: a - b * truncated(a, b) if b else a,
        tirx.FloorDiv: lambda a, b: a // b if b else -1,
        tirx.FloorMod: lambda a, b: a % b if b else a,
        tirx.LShift: lambda a, b: a << (b & mask),
        tirx.RShift: lambda a, b: a >> (b & mask),
    }


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations_wrap_and_are_total(dtype):
    kind = scalar_type(dtype)
    least, greatest = kind.limits
    values = [least, least + 1, greatest, greatest // 3, 0, 1, 2, 7, 33, -1, -3]
    left, right = pairs([kind.wrap(value) for value in values], numpy_type(kind))
    three, four = literal(dtype, 3), literal(dtype, 4)
    cases = {
        **integer_operations(kind),
        lambda a, b: tirx.BitwiseNot(a): lambda a, b: ~a,
        lambda a, b: tirx.FloorDiv(tirx.Mul(a, four), four): lambda a, b: kind.wrap(a * 4) // 4,
        lambda a, b: tirx.FloorMod(tirx.Mul(a, a), three): lambda a, b: kind.wrap(a * a) % 3,
        lambda a, b: tirx.FloorDiv(tirx.Mul(a, a), three): lambda a, b: kind.wrap(a * a) // 3,
        lambda a, b: tirx.GT(tirx.Add(a, three), a): lambda a, b: int(kind.wrap(a + 3) > a),
    }
    results = evaluate(list(cases), dtype, left, right)
    for number, (result, model) in enumerate(zip(results, cases.values(), strict=True)):
        expected = [kind.wrap(model(int(a), int(b))) for a, b in zip(left, right, strict=True)]
        assert result.tolist() == expected, number


def test_booleans_are_one_bit_integers():
    a, b = pairs([False, True], bool)
    results = evaluate([tirx.Add, tirx.Mul, tirx.LT, tirx.EQ, tirx.BitwiseOr], "bool", a, b)
    np.testing.assert_array_equal(results, [a ^ b, a & b, a < b, a == b, a | b])


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_are_not_simplified_as_reals_and_round_after_each_operation(dtype):
    special = [0.0, -0.0, np.nan, np.inf, -np.inf, 1.0, 6e4, 3e-7, -1 / 3]
    values = [*special, *np.random.default_rng(0).normal(size=12)]
    a, b = pairs(values, numpy_type(scalar_type(dtype)))
    zero = literal(dtype, 0)
    with np.errstate(all="ignore"):
        nought = np.zeros_like(a)
        cases = {
            lambda a, b: tirx.Mul(a, zero): a * nought,
            lambda a, b: tirx.Add(a, zero): a + nought,
            lambda a, b: tirx.Sub(tirx.Add(a, b), b): (a + b) - b,
            lambda a, b: tirx.Add(tirx.Mul(a, b), a): a * b + a,
            lambda a, b: tirx.Sub(a, tirx.Mul(a, b)): a - a * b,
            tirx.Div: a / b,
            tirx.Mod: np.fmod(a, b),
            lambda a, b: tirx.sqrt(a): np.sqrt(a),
            lambda a, b: tirx.Select(tirx.NE(a, a), b, a): np.where(a != a, b, a),
            lambda a, b: tirx.if_then_else(tirx.LT(a, b), b, a): np.where(a < b, b, a),
            tirx.Max: np.where((a == b) & np.signbit(a), b, np.where(a == b, a, np.maximum(a, b))),
            tirx.Min: np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b))),
        }
        results = evaluate(list(cases), dtype, a, b)
        for result, expected in zip(results, cases.values(), strict=True):
            assert_same_floats(result, expected)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_convert_exactly_at_every_value_and_tie(half):
    name = np.dtype(half).name
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        assert_same_floats(evaluate([lambda a: tirx.Cast("float32", a)], name, every)[0], wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        near = np.append(near, np.float32([65519.9, 65520, 1e38, 3.4e38]))
        (narrowed,) = evaluate([lambda a: tirx.Cast(name, a)], "float32", near)
        assert_same_floats(narrowed, near.astype(half))


def test_a_double_is_rounded_once_to_a_half():
    tie = 1 + 2.0**-11
    values = np.array([tie, tie + 2.0**-40, -tie - 2.0**-40, tie - 2.0**-40, 1e300, -1e-300])
    (result,) = evaluate([lambda a: tirx.Cast("float16", a)], "float64", values)
    assert_same_floats(result, np.float16([1, 1 + 2**-10, -1 - 2**-10, 1, np.inf, -0.0]))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_saturate_when_converted_to_integers(source):
    values = np.array(
        [np.nan, np.inf, -np.inf, 3e30, -3e30, 2.0**31, -(2.0**31), -0.9, 7.9], source
    )
    targets = ["int8", "int32", "uint32", "int64", "uint64"]
    formulas = [lambda a, target=target: tirx.Cast(target, a) for target in targets]
    for target, result in zip(targets, evaluate(formulas, source, values), strict=True):
        least, greatest = scalar_type(target).limits
        clipped = [max(least, min(greatest, value)) for value in values[1:].tolist()]
        assert result.tolist() == [greatest, *map(int, clipped)]


def test_mathematical_functions_are_as_accurate_as_the_c_library():
    x = np.array([1e-12, 0.3, -0.49, 0.999], np.float64)
    results = evaluate([tirx.tanh, tirx.asin, tirx.sinh, tirx.exp, tirx.log1p], "float64", x)
    expected = [np.tanh(x), np.arcsin(x), np.sinh(x), np.exp(x), np.log1p(x)]
    np.testing.assert_allclose(results, expected, rtol=1e-14)


def test_values_made_from_loop_variables_wrap():
    out = tirx.decl_buffer([8], "int32", "out")
    body = loop("i", 8, lambda i: tirx.BufferStore(out, tirx.FloorDiv(i * 1_000_000_007, 3), [i]))
    result = host.run(tirx.PrimFunc([out], body), {"arg0": np.zeros(8, np.int32)})["arg0"]
    np.testing.assert_array_equal(result, np.arange(8, dtype=np.int32) * 1_000_000_007 // 3)


def test_subscripts_stay_plain():
    data, n = tirx.decl_buffer([64], "int32", "data"), tirx.Var("n", "int32")
    body = loop("i", n + 1, lambda i: tirx.BufferStore(data, data[i * n + 1], [i * n]))
    assert not find_all(host.exact_arithmetic(tirx.PrimFunc([data, n], body)), tirx.Cast)


def random_expression(rng, dtype, leaves, depth):
    """An integer expression, and a function from the leaves' values to its value."""
    kind = scalar_type(dtype)
    if depth == 0 and rng.random() < 0.4:
        value = kind.wrap(rng.choice([0, 1, -1, 5, *kind.limits, 1_000_000_007]))
        return literal(dtype, value), lambda _: value
    if depth == 0:
        number = rng.randrange(len(leaves))
        return tirx.Cast(dtype, leaves[number]), lambda values: kind.wrap(values[number])
    if rng.random() < 0.25:
        inner, model = random_expression(rng, rng.choice(INTEGERS), leaves, depth - 1)
        return tirx.Cast(dtype, inner), lambda values: kind.wrap(model(values))
    node, operation = rng.choice(list(integer_operations(kind).items()))
    (a, left), (b, right) = (random_expression(rng, dtype, leaves, depth - 1) for _ in range(2))
    return node(a, b), lambda values: kind.wrap(operation(left(values), right(values)))


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_as_values_subscripts_and_bounds(seed):
    rng, count = random.Random(seed), 25
    data, i = tirx.decl_buffer([4], "int32"), tirx.Var("i", "int32")
    out = tirx.decl_buffer([count, 3, 4], "int64")
    words = np.int32([-(2**31), 2**31 - 1, -7, 123456789])
    expected, body = np.zeros((count, 3, 4), np.int64), []
    for row in range(count):
        value, model = random_expression(rng, rng.choice(INTEGERS), [i, data[i]], rng.randint(1, 4))
        small = tirx.FloorMod(tirx.Cast("int32", value), literal("int32", 3))
        tally = tirx.BufferStore(out, out[row, 2, i] + 1, [row, 2, i])
        body += [
            tirx.BufferStore(out, tirx.Cast("int64", value), [row, 0, i]),
            tirx.BufferStore(out, data[small].astype("int64"), [row, 1, i]),
            loop("step", small, lambda _, tally=tally: tally),
        ]
        for step, word in enumerate(words.tolist()):
            result = scalar_type("int64").wrap(model([step, word]))
            place = scalar_type("int32").wrap(result) % 3
            expected[row, :, step] = result, words[place], place
    func = tirx.PrimFunc([data, out], counted(i, 4, sequence(body)))
    outputs = host.Reference(func)({"arg0": words, "arg1": np.zeros_like(expected)})
    np.testing.assert_array_equal(outputs["arg1"], expected)


@pytest.mark.parametrize("dtype", ["int32", "int4", "float16"])
def test_deep_expressions_and_nests(dtype):
    data, trips = tirx.decl_buffer([2], dtype), tirx.Var("trips", "int32")
    numbers = np.array([3, -1], numpy_type(scalar_type(dtype)))

    def nested(depth):
        value = data[0]
        for _ in range(depth):
            value = tirx.Div(value, data[1])
        body = tirx.BufferStore(data, value, [0])
        for _ in range(64):
            body = counted(tirx.Var("i", "int32"), trips, tirx.SeqStmt([body, nothing()]))
        return tirx.PrimFunc([data, trips], body)

    assert (
        host.Reference(nested(101 if dtype == "float16" else 301))({"arg0": numbers, "arg1": 1})[
            "arg0"
        ][0]
        == -3
    )
    with pytest.raises(CgraError, match="nested more than 500 deep"):
        host.Reference(nested(2000))
