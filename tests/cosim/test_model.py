"""The model of the host against cycles measured on the SoC's RTL, and host-only programs."""

import time

import numpy as np
import pytest
from tvm import tirx

from tvm_cgra import host
from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import load_device
from tvm_cgra.ir.build import assign, counted, loop, scalar, sequence, value_of, when
from tvm_cgra.target import cosim

DEVICE = load_device()


def product(order, dtype="int32", operands=None, m=9, n=10, k=24):
    a = tirx.decl_buffer((m, k), operands or dtype, "a")
    b = tirx.decl_buffer((k, n), operands or dtype, "b")
    c = tirx.decl_buffer((m, n), dtype, "c")
    loops = {name: tirx.Var(name, "int32") for name in "ijk"}
    row, column, step = loops.values()
    term = a[row, step].astype(dtype) * b[step, column].astype(dtype)
    body = tirx.BufferStore(c, c[row, column] + term, [row, column])
    for name in reversed(order):
        body = counted(loops[name], {"i": m, "j": n, "k": k}[name], body)
    return tirx.PrimFunc([a, b, c], body)


def elementwise(value, size=24):
    a, b = (tirx.decl_buffer((24, 24), "int32", name) for name in "ab")

    def row(i):
        return loop("j", size, lambda j: tirx.BufferStore(b, value(a, i, j), [i, j]))

    return tirx.PrimFunc([a, b], loop("i", size, row))


MEASURED = {
    "ijk": (lambda: product("ijk"), 22_347),
    "ikj": (lambda: product("ikj"), 24_907),
    "kji": (lambda: product("kji"), 25_647),
    "short sums": (lambda: product("ijk", m=20, k=3), 7_555),
    "unrolled sums": (lambda: product("ijk", m=20, k=2), 3_516),
    "int4": (lambda: product("ijk", operands="int4"), 48_522),
    "int8": (lambda: product("ijk", operands="int8"), 22_308),
    "int64": (lambda: product("ijk", "int64"), 57_080),
    "float32": (lambda: product("ijk", "float32", m=2, n=4), 42_028),
    "float64": (lambda: product("ikj", "float64", m=2, n=4), 67_055),
    "transpose": (lambda: elementwise(lambda a, i, j: a[j, i]), 4_215),
    "relu": (lambda: elementwise(lambda a, i, j: tirx.max(a[i, j], 0)), 5_918),
    "division": (lambda: elementwise(lambda a, i, j: tirx.truncdiv(a[i, j], 9)), 22_048),
    "stencil": (
        lambda: elementwise(lambda a, i, j: a[i, j] + a[i + 1, j + 1] + a[i + 2, j], 22),
        5_469,
    ),
}


@pytest.mark.parametrize("name", MEASURED)
def test_nests_are_exact_and_within_a_tenth_of_the_rtl(name):
    build, measured = MEASURED[name]
    func = build()
    inputs = host.sample_inputs(func)[0]
    run = cosim.simulate(func, DEVICE, inputs)
    np.testing.assert_equal(run.outputs, host.run(func, inputs))
    assert run.cycles.host == run.cycles.total == pytest.approx(measured, rel=0.1)
    assert cosim.host_cycles(func.body) == pytest.approx(run.cycles.total, abs=40)


def test_a_huge_nest_is_counted_without_running_it():
    func = product("ijk", m=1024, n=1024, k=1024)
    inputs = {f"arg{n}": np.zeros((1024, 1024), np.int32) for n in range(3)}
    started = time.process_time()
    run = cosim.simulate(func, DEVICE, inputs, cycles_only=True)
    assert time.process_time() - started < 0.5
    assert run.outputs is None
    assert run.cycles.total == pytest.approx(10 * 1024**3, rel=0.01)


def test_run_time_sizes_are_counted():
    size = tirx.Var("size", "int32")
    program = cosim.Program(product("ikj", m=size, n=size), DEVICE)
    for count in (0, 10):
        shapes = [(count, 24), (24, count), (count, count)]
        run = program.run({f"arg{n}": np.ones(shape, np.int32) for n, shape in enumerate(shapes)})
        np.testing.assert_array_equal(run.outputs["arg2"], np.full((count, count), 25))
        fixed = cosim.host_cycles(product("ikj", m=count, n=count).body)
        assert run.cycles.total == pytest.approx(fixed, rel=0.1, abs=30)


def test_counting_alone_still_computes_what_steers_the_program():
    a = tirx.decl_buffer((64,), "int32", "a")
    total = scalar("total")
    body = [
        tirx.AllocBuffer(total),
        assign(total, 0),
        loop("i", 64, lambda i: when(a[i] > 0, assign(total, value_of(total) + a[i]))),
        loop("i", value_of(total), lambda i: tirx.BufferStore(a, i, [0])),
    ]
    func = tirx.PrimFunc([a], sequence(body))
    counting = cosim.Program(func, DEVICE, cycles_only=True)
    few, many = ({"arg0": np.full(64, value, np.int32)} for value in (-1, 50))
    assert counting.run(many).cycles == cosim.simulate(func, DEVICE, many).cycles
    assert counting.run(many).cycles.total > counting.run(few).cycles.total + 64 * 50 * 4


def test_a_long_chain_of_named_values_is_modelled():
    a = tirx.decl_buffer((2,), "int32", "a")
    value, body = a[0], []
    for _ in range(1500):
        name = tirx.Var("value", "int32")
        body.append(tirx.Bind(name, value ^ 5))
        value = name
    cycles = cosim.host_cycles(sequence([*body, tirx.BufferStore(a, value, [1])]))
    assert cycles == pytest.approx(1500, abs=5)


def test_nesting_near_the_limit_runs():
    a = tirx.decl_buffer((2,), "int32", "a")
    value = a[0]
    for _ in range(200):
        value = value ^ a[1]
    body = tirx.BufferStore(a, value + 1, [0])
    for level in range(250):
        body = counted(tirx.Var("i", "int32"), 3 if level < 2 else 1, body)
    run = cosim.simulate(tirx.PrimFunc([a], body), DEVICE, {"arg0": np.array([1, 6], np.int32)})
    assert run.outputs["arg0"].tolist() == [10, 6]


def test_an_estimate_needs_constant_extents():
    with pytest.raises(CgraError, match="constant extent: size"):
        cosim.host_cycles(product("ijk", m=tirx.Var("size", "int32")).body)
