"""Choosing between the fast version and the source's loops, among many arguments."""

from itertools import combinations

import numpy as np
import pytest
from support.fabric import STRELA
from support.native import run_natively
from tvm import tirx

from tvm_cgra.ir.build import index, sequence
from tvm_cgra.target import cosim
from tvm_cgra.target.lowering.registers import bus_address
from tvm_cgra.target.overlap import guard_overlap

RAM = STRELA.memory.interleaved_base
FAST, SOURCE = 1, 2


def guarded(sizes, writers):
    """A function that leaves in its first `writers` arguments which version ran."""
    buffers = [tirx.decl_buffer((size,), "int32", f"a{n}") for n, size in enumerate(sizes)]

    def version(mark):
        reads = [tirx.BufferStore(buffers[0], buffer[0], [0]) for buffer in buffers[writers:]]
        marks = [tirx.BufferStore(buffer, index(mark), [0]) for buffer in buffers[:writers]]
        return tirx.PrimFunc(buffers, sequence([*reads, *marks]))

    func = guard_overlap(version(FAST), version(SOURCE), lambda e: bus_address(e).astype("uint32"))
    return func, {f"arg{n}": np.zeros(size, np.int32) for n, size in enumerate(sizes)}


@pytest.mark.parametrize("count, writers", [(4, 2), (12, 6), (40, 13)])
def test_the_source_runs_exactly_when_a_written_argument_is_shared(count, writers):
    rng = np.random.default_rng(count)
    sizes = rng.integers(1, 9, count).tolist()
    func, inputs = guarded(sizes, writers)
    program, versions = cosim.Program(func, STRELA), set()
    for _ in range(200):
        order, starts = rng.permutation(count), np.zeros(count, int)
        starts[order] = np.cumsum([0, *np.take(sizes, order[:-1])])
        starts[rng.integers(count)] = rng.integers(sum(sizes) * 3 // 2)
        is_shared = any(
            i < writers and starts[i] < starts[j] + sizes[j] and starts[j] < starts[i] + sizes[i]
            for i, j in combinations(range(count), 2)
        )
        addresses = dict(zip(inputs, (RAM + 4 * starts).tolist(), strict=True))
        version = program.run(inputs, addresses=addresses).outputs["arg0"][0]
        assert version == (SOURCE if is_shared else FAST)
        versions.add(version)
    assert versions == {FAST, SOURCE}


@pytest.mark.parametrize("overlaps, version", [(None, FAST), ({"arg20": ("arg3", 4)}, SOURCE)])
def test_the_c_chooses_alike(overlaps, version):
    func, inputs = guarded([4] * 30, 10)
    assert run_natively(func, STRELA, inputs, overlaps=overlaps)["arg0"][0] == version


def test_the_check_is_far_from_quadratic():
    def cycles(count):
        func, inputs = guarded([4] * count, count // 3)
        return cosim.simulate(func, STRELA, inputs).cycles.total

    assert cycles(300) < 25 * cycles(30)
