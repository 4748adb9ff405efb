"""Hand-made drivers on the simulator."""

import numpy as np
import pytest
from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import DeviceFault, load_device
from tvm_cgra.ir.build import index, loop, nothing, sequence
from tvm_cgra.ir.signature import Parameter, parameters_of, with_parameters
from tvm_cgra.target import cosim
from tvm_cgra.target.cosim import outlining

DEVICE = load_device()
REGISTERS = DEVICE.registers
RAM = DEVICE.memory.interleaved_base
COUNT = 256

# The four PEs of column 0 pass their north input to the south.
PASS_THROUGH = np.array([2, 0, 0, 0, 1 << 26] * 4 + [0] * 60, np.uint32)


def write(register, value):
    return tirx.Evaluate(tirx.call_extern("int32", "cgra_write", register, value))


def address(element):
    return tirx.call_extern("int32", "cgra_address", tirx.address_of(element))


START = write(REGISTERS.control, REGISTERS.START)
STATUS = tirx.call_extern("int32", "cgra_read", REGISTERS.status)
WAIT = tirx.While(tirx.EQ(STATUS & REGISTERS.DONE, index(0)), nothing())


def copier(meanwhile=None, afterwards=None, launches=1, words_written=COUNT):
    """The fabric copies `a` to `b`. The host may work on them and on `c`, during or after that."""
    buffers = a, b, _ = [tirx.decl_buffer((COUNT,), "int32", name) for name in "abc"]
    bitstream = tirx.decl_buffer((PASS_THROUGH.size,), "int32", "bitstream")
    during, after = (work(*buffers) if work else nothing() for work in (meanwhile, afterwards))
    body = [
        write(REGISTERS.control, REGISTERS.CLEAR_STREAMS | REGISTERS.RECONFIGURE),
        write(REGISTERS.bitstream, address(bitstream[0])),
        START,
        WAIT,
        write(REGISTERS.input_address(0), address(a[0])),
        write(REGISTERS.input_size(0), 4 << REGISTERS.STRIDE_SHIFT | 4 * COUNT),
        write(REGISTERS.output_address(0), address(b[0])),
        write(REGISTERS.output_size(0), 4 * words_written),
        loop("launch", launches, lambda _: sequence([START, during, WAIT])),
        after,
    ]
    func = tirx.PrimFunc(buffers, sequence(body))
    data = Parameter(bitstream, "bitstream", PASS_THROUGH.tobytes())
    return with_parameters(func, [*parameters_of(func), data])


def increment(count):
    return lambda _, b, c: loop("i", count, lambda i: tirx.BufferStore(c, b[i] + 1, [i]))


@pytest.fixture
def inputs():
    rng = np.random.default_rng(0)
    return {f"arg{n}": rng.integers(-(2**31), 2**31, COUNT, np.int32) for n in range(3)}


def test_the_host_sees_what_the_fabric_wrote(inputs):
    run = cosim.simulate(copier(afterwards=increment(COUNT)), DEVICE, inputs)
    np.testing.assert_array_equal(run.outputs["arg1"], inputs["arg0"])
    np.testing.assert_array_equal(run.outputs["arg2"], inputs["arg0"] + 1)
    cycles = run.cycles
    assert cycles.total == cycles.configuring + cycles.streaming + cycles.stalled + cycles.host
    assert (cycles.launches, cycles.configuring, cycles.extrapolated) == (1, 26, 0)
    assert COUNT <= cycles.streaming + cycles.stalled < 1.2 * COUNT


def test_reading_a_result_too_early_gives_the_old_word(inputs):
    def peek(_, b, c):
        return tirx.BufferStore(c, b[COUNT - 1], [0])

    run = cosim.simulate(copier(meanwhile=peek), DEVICE, inputs)
    assert run.outputs["arg2"][0] == inputs["arg1"][-1]


def test_work_during_a_launch_is_hidden_but_takes_banks_from_the_ports(inputs):
    alone, during, after = (
        cosim.simulate(func, DEVICE, inputs).cycles
        for func in (copier(), copier(increment(24)), copier(None, increment(24)))
    )
    assert during.stalled > alone.stalled == after.stalled
    assert during.total < alone.total + 40
    assert after.total > alone.total + 24 * 7


@pytest.mark.parametrize(
    ("launches", "increments", "measured"), [(1, 0, 355), (20, 0, 5_641), (20, 60, 9_943)]
)
def test_drivers_take_the_cycles_measured_on_the_rtl(inputs, launches, increments, measured):
    run = cosim.simulate(copier(increment(increments), launches=launches), DEVICE, inputs)
    assert run.cycles.total == pytest.approx(measured, rel=0.02)


def test_a_program_starts_afresh_at_every_run(inputs):
    program = cosim.Program(copier(increment(24)), DEVICE)
    other = {**inputs, "arg0": ~inputs["arg0"]}
    first, second = program.run(inputs), program.run(other)
    assert first.cycles == second.cycles
    np.testing.assert_array_equal(first.outputs["arg1"], inputs["arg0"])
    np.testing.assert_array_equal(second.outputs["arg1"], other["arg0"])


def test_a_hang_ends_the_polling_and_names_the_port(inputs):
    with pytest.raises(DeviceFault, match=r"output (port )?0"):
        cosim.simulate(copier(launches=3, words_written=COUNT + 1), DEVICE, inputs)


def test_waiting_for_a_launch_that_never_started_is_a_fault():
    with pytest.raises(DeviceFault, match="nothing was started"):
        cosim.simulate(tirx.PrimFunc([], WAIT), DEVICE, {})


def test_launches_past_the_budget_are_only_timed(inputs):
    program = cosim.Program(copier(increment(8), launches=40), DEVICE)
    whole, cut = program.run(inputs), program.run(inputs, cycle_budget=1000)
    assert cut.outputs is None
    assert cut.cycles.extrapolated > 30 * COUNT
    assert cut.cycles.total == pytest.approx(whole.cycles.total, rel=0.03)
    assert program.run(inputs, cycle_budget=10**6).outputs is not None


def test_counting_cycles_only_gives_the_same_cycles(inputs):
    func = copier(increment(24), increment(COUNT), launches=3)
    counted = cosim.simulate(func, DEVICE, inputs, cycles_only=True)
    assert counted == cosim.Run(None, cosim.simulate(func, DEVICE, inputs).cycles)


def test_arguments_can_overlap_anywhere_in_an_enlarged_memory(inputs):
    far = 4 * DEVICE.memory.total_bytes
    addresses = {"arg0": 0x10004, "arg1": far, "arg2": far + 4}
    run = cosim.simulate(copier(None, increment(COUNT)), DEVICE, inputs, addresses=addresses)
    counting_up = inputs["arg0"][0] + np.arange(1, COUNT + 1, dtype=np.int32)
    np.testing.assert_array_equal(run.outputs["arg2"], counting_up)


def test_a_program_that_is_compiled_in_pieces_is_the_same_program(inputs, monkeypatch):
    func = copier(increment(40), increment(COUNT), launches=3)
    addresses = {"arg1": RAM + 0x8000, "arg2": RAM + 0x8004}
    whole = cosim.simulate(func, DEVICE, inputs, addresses=addresses)
    monkeypatch.setattr(outlining, "_STATEMENTS_IN_A_PIECE", 1)
    in_pieces = cosim.simulate(func, DEVICE, inputs, addresses=addresses)
    assert in_pieces.cycles == whole.cycles
    np.testing.assert_equal(in_pieces.outputs, whole.outputs)


@pytest.mark.parametrize(
    ("addresses", "message"),
    [({"arg7": RAM}, "cannot place 'arg7'"), ({"arg0": RAM + 2}, "multiple of 4, not 131074")],
)
def test_a_bad_address_is_refused(inputs, addresses, message):
    with pytest.raises(CgraError, match=message):
        cosim.simulate(copier(), DEVICE, inputs, addresses=addresses)


def test_a_long_run_reports_progress_and_can_be_interrupted(inputs):
    reports = []

    def interrupt(cycles):
        reports.append(cycles)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cosim.simulate(copier(launches=10**6), DEVICE, inputs, progress=interrupt)
    assert 0 < reports[0] < COUNT * 10**6
