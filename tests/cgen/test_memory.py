import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.native import run_natively
from tvm import s_tir, tirx
from tvm.script import tirx as T

from tvm_cgra import host
from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import load_device
from tvm_cgra.ir.build import index, marked, sequence
from tvm_cgra.ir.signature import Parameter, parameters_of, with_parameters
from tvm_cgra.ir.visit import find_all
from tvm_cgra.target import cgen

DEVICE = load_device()
MEMORY = DEVICE.memory
BANK = MEMORY.contiguous_bank_bytes
KIB = 1024


def buffer(name, size, scope="global"):
    return tirx.decl_buffer((size // 4,), "int32", name, scope=scope)


def hand_to_fabric(temporary):
    address = tirx.call_extern("int32", "cgra_address", tirx.address_of(temporary[0]))
    register = DEVICE.registers.input_address(0)
    return tirx.Evaluate(tirx.call_extern("int32", "cgra_write", register, address))


def block(*temporaries, inner=()):
    body = sequence([*map(hand_to_fabric, temporaries), *inner])
    scope = s_tir.SBlock([], [], [], "scope", body, alloc_buffers=list(temporaries))
    return s_tir.SBlockRealize([], True, scope)


def plan(arguments, *blocks):
    program = cgen.prepare(tirx.PrimFunc(arguments, sequence(blocks)), DEVICE)
    layout = program.memory_map()
    return layout, {var.name: address for var, address in layout.addresses.items()}


def test_successive_scopes_share_memory():
    scopes = [block(buffer(name, 4 * KIB)) for name in "abc"]
    layout, at = plan(
        [],
        *scopes,
        marked("mark", sequence([tirx.AllocBuffer(d := buffer("d", 8)), hand_to_fabric(d)])),
    )
    assert at["a"] == at["b"] == at["c"] == at["d"] == MEMORY.interleaved_base
    assert layout.workspace_bytes == 4 * KIB


def test_a_buffer_that_the_fabric_knows_lives_to_the_end_of_its_scope():
    _, at = plan([], block(buffer("outer", KIB), inner=[block(buffer("inner", KIB))]))
    assert abs(at["outer"] - at["inner"]) == KIB


def test_three_banks():
    sizes = {"global.bank0": 20 * KIB, "global.bank1": 20 * KIB, "global.bank2": KIB}
    layout, at = plan([], block(*(buffer(scope, size, scope) for scope, size in sizes.items())))
    banks = {(at[name] // BANK, (at[name] + size - 1) // BANK) for name, size in sizes.items()}
    assert banks == {(1, 1), (2, 2), (3, 3)}
    assert at["global.bank1"] - at["global.bank0"] == BANK
    assert layout.fits


def test_padding_between_banks_gives_way_to_arguments():
    arguments = [buffer("a", 120 * KIB), buffer("b", 50 * KIB)]
    layout, at = plan(
        arguments, block(buffer("x", KIB, "global.bank0"), buffer("y", KIB, "global.bank1"))
    )
    assert at["b"] < MEMORY.interleaved_base <= at["a"]
    assert layout.fits


def test_arguments_come_before_plain_temporaries():
    layout, at = plan(
        [buffer("a", 100 * KIB)], block(buffer("small", KIB), buffer("large", 60 * KIB))
    )
    assert at["large"] < MEMORY.interleaved_base <= min(at["a"], at["small"])
    assert (layout.fits, layout.ram_needed) == (True, 161 * KIB)


def test_a_kernel_too_large_is_planned_all_the_same():
    layout, at = plan([buffer("a", 150 * KIB), buffer("b", 150 * KIB)], block(buffer("t", KIB)))
    assert not layout.fits
    assert layout.ram_needed == 301 * KIB > layout.ram_available
    assert layout.end == at["b"] + 150 * KIB


SIZES = st.integers(1, 20 * KIB).map(lambda words: 4 * words)
SCOPES = st.sampled_from(
    ["global", *(f"global.{s}" for s in ("interleaved", "bank0", "bank1", "bank2"))]
)


@given(
    st.lists(SIZES, max_size=4),
    SIZES,
    st.lists(st.lists(st.tuples(SIZES, SCOPES), min_size=1, max_size=3), min_size=2, max_size=3),
)
def test_what_is_alive_together_never_overlaps(argument_sizes, static_size, scopes):
    names = (f"b{number}" for number in itertools.count())
    arguments = [buffer(next(names), size) for size in argument_sizes]
    outer, *inner = [[buffer(next(names), *each) for each in scope] for scope in scopes]
    func = tirx.PrimFunc(arguments, block(*outer, inner=[block(*scope) for scope in inner]))
    table = Parameter(buffer("table", static_size), "table", bytes(static_size))
    layout = cgen.prepare(with_parameters(func, [*parameters_of(func), table]), DEVICE).memory_map()
    at = {var.name: address for var, address in layout.addresses.items()}
    data_end = MEMORY.code_bytes + MEMORY.contiguous_data_bytes
    for scope in inner:
        alive = [*arguments, table.var, *outer, *scope]
        spans = sorted((at[b.name], at[b.name] + 4 * int(b.ty.shape[0])) for b in alive)
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
        assert spans[0][0] >= MEMORY.code_bytes and spans[-1][1] <= layout.end
        assert all(end <= data_end or start >= MEMORY.interleaved_base for start, end in spans)
        assert not layout.fits or spans[-1][1] <= MEMORY.total_bytes


def test_data_carried_round_a_loop_is_not_overwritten():
    @T.prim_func(s_tir=True)
    def carried(out: T.Buffer((3, 32), "int32")):
        kept = T.sblock_alloc_buffer((32,), "int32")
        scratch = T.sblock_alloc_buffer((64,), "int16")
        last = T.sblock_alloc_buffer((32,), "float32")
        for step in range(3):
            for i in range(32):
                kept[i] = T.if_then_else(step == 0, i, kept[i] + 1)
                out[step, i] = kept[i]
            for i in range(64):
                scratch[i] = T.int16(-7)
            out[step, 0] = T.Cast("int32", scratch[step])
        for i in range(32):
            last[i] = T.Cast("float32", i)
        out[0, 1] = T.Cast("int32", last[9])

    inputs = {"arg0": np.zeros((3, 32), np.int32)}
    outputs = run_natively(carried, DEVICE, inputs, optimisation="-O2")
    np.testing.assert_equal(outputs, host.run(carried, inputs))
    assert cgen.prepare(carried, DEVICE).memory_map().workspace_bytes == 256


def test_only_small_local_arrays_are_on_the_stack():
    locals_ = [buffer(f"t{n}", size, "local") for n, size in enumerate([4096, *[64] * 40])]
    stores = [tirx.BufferStore(local, index(1), [index(1)]) for local in locals_]
    func = tirx.PrimFunc([], sequence([*map(tirx.AllocBuffer, locals_), *stores]))
    on_stack = find_all(cgen.prepare(func, DEVICE).body, tirx.AllocBuffer)
    assert [int(allocation.buffer.ty.shape[0]) for allocation in on_stack] == [16] * 8


@T.prim_func(s_tir=True)
def prefix_sums(source: T.handle, unused: T.int32, rows: T.int32):
    n = T.int32()
    a = T.match_buffer(source, (n,), "int32")
    for row in range(rows):
        width: T.let = n + row
        with T.sblock("widen"):
            T.reads(a[0:n])
            T.writes(a[0:n])
            wide = T.sblock_alloc_buffer((2, width), "int64")
            few = T.sblock_alloc_buffer((T.min(n, 8),), "int32")
            for i in range(n):
                few[i % 8] = a[i]
                wide[1, i + row] = T.Cast("int64", few[i % 8]) * T.int64(3)
            for i in range(n):
                a[i] = T.Cast("int32", wide[1, n - 1 - i + row] >> T.int64(1))


@pytest.mark.parametrize(("n", "rows"), [(0, 0), (1, 1), (21, 4)])
def test_run_time_sized_temporaries_come_from_the_workspace(n, rows):
    inputs = {"arg0": np.arange(n, dtype=np.int32), "arg1": 0, "arg2": rows}
    np.testing.assert_equal(
        run_natively(prefix_sums, DEVICE, inputs), host.run(prefix_sums, inputs)
    )
    program = cgen.prepare(prefix_sums, DEVICE)
    layout = program.memory_map(host.bind_arguments(prefix_sums, inputs).sizes)
    assert layout.run_time_workspace_bytes == 16 * max(0, n + rows - 1)
    header = cgen.emit(program)["prefix_sums.h"]
    assert "size_t prefix_sums_workspace_bytes(int32_t n, int32_t rows);" in header
    assert "(int32_t *a, int32_t n, int32_t unused, int32_t rows, void *workspace);" in header


def test_a_size_read_from_memory_is_refused():
    a, count = buffer("a", 16), tirx.Var("count", "int32")
    t = tirx.decl_buffer((count,), "int32", "t")
    body = sequence([tirx.Bind(count, a[0]), tirx.AllocBuffer(t), hand_to_fabric(t)])
    with pytest.raises(CgraError, match="size of the temporary t does not follow from"):
        cgen.prepare(tirx.PrimFunc([a], body), DEVICE)


def test_a_bitstream_stays_in_interleaved_ram_even_if_that_does_not_fit():
    func = tirx.PrimFunc([], block(buffer("all", MEMORY.interleaved_bytes, "global.interleaved")))
    bitstream = Parameter(buffer("bitstream", 320), "bitstream", bytes(320))
    layout = cgen.prepare(with_parameters(func, [bitstream]), DEVICE).memory_map()
    assert min(layout.addresses.values()) == MEMORY.interleaved_base
    assert not layout.fits
