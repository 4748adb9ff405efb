import numpy as np
import pytest
from support.fabric import RAM, STRELA, copies, dot_tile, prepare

from tvm_cgra.fabric import Access, DeviceFault, Graph, Soc, bitstream, map_graph

REGISTERS = STRELA.registers
SOURCE, TARGET = RAM + 0x1000, RAM + 0x10000


def copier(count=100, **options):
    """A simulator set to copy `count` words, and the two ports that do it."""
    configuration = map_graph(copies(1), STRELA)
    (inlet,), (outlet,) = configuration.input_ports, configuration.output_ports
    soc = Soc(STRELA, **options)
    soc.configure(configuration.words, RAM)
    soc.words(SOURCE, 1000)[:] = np.arange(1000)
    soc.set_input(inlet, SOURCE, count)
    soc.set_output(outlet, TARGET, count)
    return soc, inlet, outlet


def timed_launch(soc):
    before = soc.counters.executing
    soc.launch()
    return soc.counters.executing - before


@pytest.mark.parametrize(("address", "cycles"), [(RAM, 26), (0x10000, 83)])
def test_loading_a_bitstream_takes_as_long_as_on_the_soc(address, cycles):
    soc = Soc(STRELA)
    soc.configure(map_graph(copies(1), STRELA).words, address)
    assert (soc.counters.configuring, soc.counters.loads, soc.counters.launches) == (cycles, 1, 0)


def test_done_shows_as_soon_as_execution_ends():
    cycles = timed_launch(copier()[0])
    for wait, done in [(cycles - 2, 0), (cycles - 1, REGISTERS.DONE)]:
        soc, *_ = copier()
        before = soc.cycle
        soc.write(REGISTERS.control, REGISTERS.START)
        soc.advance(wait)
        assert soc.read(REGISTERS.status) & REGISTERS.DONE == done
        assert soc.cycle == before + 3 + wait + 3


def test_idle_time_is_skipped_and_counted():
    soc, *_ = copier()
    soc.write(REGISTERS.mode, REGISTERS.ENABLE_COUNTERS)
    before = soc.cycle
    soc.advance(10**11)
    assert soc.cycle == before + 10**11
    assert soc.read(REGISTERS.total_cycles) == (10**11 + 2) % 2**32


def test_the_host_competes_for_a_bank():
    soc, inlet, _ = copier()
    soc.set_input(inlet, SOURCE, 100, 16)
    assert soc.access_ram(SOURCE) == 0
    soc.write(REGISTERS.control, REGISTERS.START)
    assert sum(soc.access_ram(0x10000) for _ in range(20)) == 0
    assert sum(soc.access_ram(SOURCE) for _ in range(20)) >= 10


def test_the_ram_ignores_the_low_bits_of_an_address():
    soc, inlet, outlet = copier(8)
    soc.set_input(inlet, SOURCE + 5, 8, 3)
    soc.set_output(outlet, TARGET + 2, 8)
    soc.launch()
    assert soc.words(TARGET, 8).tolist() == [(5 + 3 * n) // 4 for n in range(8)]


def test_enlarged_memory_is_reachable():
    soc, _, outlet = copier(memory_bytes=1 << 22)
    soc.set_output(outlet, 3 << 20, 100)
    soc.launch()
    assert soc.words(3 << 20, 100).tolist() == list(range(100))


def test_extrapolated_launches_take_about_as_long_and_move_nothing():
    soc, inlet, outlet = copier(1000)
    soc.extrapolate_after(0)
    timed_launch(soc)
    assert soc.counters.extrapolated == 0
    soc.words(TARGET, 1000)[:] = 0
    soc.set_input(inlet, SOURCE, 300)
    soc.set_output(outlet, TARGET, 300)
    predicted = timed_launch(soc)
    assert predicted == soc.counters.extrapolated
    assert predicted == pytest.approx(timed_launch(copier(300)[0]), rel=0.02)
    assert not soc.words(TARGET, 1000).any()
    soc.set_input(inlet, SOURCE, 300, 8)
    soc.launch()
    assert soc.words(TARGET, 300).tolist() == list(range(0, 600, 2))


def start(soc):
    soc.write(REGISTERS.control, REGISTERS.START)
    return soc


MISTAKES = {
    r"output port {o} is starved after 100 of 101 words: input port {i} has delivered all": (
        lambda soc, i, o: soc.set_output(o, TARGET, 101)
    ),
    r"input port {i} is blocked after \d+ of 100 words: output port {o} is off and is full": (
        lambda soc, i, o: soc.set_output(o, TARGET, 0)
    ),
    r"north input buffer of PE\(0,\d\) is disabled": lambda soc, i, o: soc.set_input(i ^ 1, 0, 50),
    "input port {i} reaches address 0x4017c, outside": (
        lambda soc, i, o: soc.set_input(i, 0x3FFF0, 100)
    ),
    "output port {o} reaches address 0xfffffffc": lambda soc, i, o: soc.set_output(o, -4, 100),
    "the host reaches address 0x40000": lambda soc, i, o: soc.access_ram(0x40000),
    "no register at 0x20070060": lambda soc, i, o: soc.read(REGISTERS.output_address(4)),
    "loaded while input port {i} has a size": (
        lambda soc, i, o: soc.write(REGISTERS.control, REGISTERS.RECONFIGURE)
    ),
    "needs a write of its own": (
        lambda soc, i, o: soc.write(REGISTERS.control, REGISTERS.RECONFIGURE | REGISTERS.START)
    ),
    "input port {i} has a size but a stride of 0": (
        lambda soc, i, o: soc.write(REGISTERS.input_size(i), 400)
    ),
    "offset of input port {i} wraps before it reaches the size 65535 in strides of 400": (
        lambda soc, i, o: soc.write(REGISTERS.input_size(i), 400 << 16 | 65535)
    ),
    "size 65540 of output port {o} does not fit 16 bits and is cut to 4": (
        lambda soc, i, o: soc.write(REGISTERS.output_size(o), 65540)
    ),
    "register of output port {o} is rewritten": (
        lambda soc, i, o: start(soc).write(REGISTERS.output_address(o), 0)
    ),
    "streams are cleared": (
        lambda soc, i, o: start(soc).write(REGISTERS.control, REGISTERS.CLEAR_STREAMS)
    ),
    "a start during a launch": lambda soc, i, o: start(soc),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_diagnosed_and_ends_polling(message):
    soc, inlet, outlet = copier()
    with pytest.raises(DeviceFault, match=message.format(i=inlet, o=outlet)):
        MISTAKES[message](soc, inlet, outlet)
        soc.launch()
    assert soc.step(soc.state, soc.memory, 0, Access.READ, REGISTERS.status, 0) & REGISTERS.DONE
    with pytest.raises(DeviceFault):
        soc.check()


def test_a_stream_that_never_ends_is_stopped_outside_strict_mode_too():
    graph = Graph()
    graph.output(graph.input())
    graph.input()
    configuration = map_graph(graph, STRELA)
    soc, _ = prepare(configuration, [[1], [1]], [1], strict=False)
    soc.write(REGISTERS.input_size(configuration.input_ports[1]), 4)
    with pytest.raises(DeviceFault, match="never ends"):
        soc.launch()
    assert "stride of 0" in soc.hazards[0]


def test_addresses_may_be_written_while_a_bitstream_loads():
    soc, inlet, _ = copier()
    soc.write(REGISTERS.control, REGISTERS.CLEAR_STREAMS | REGISTERS.RECONFIGURE)
    soc.write(REGISTERS.bitstream, RAM)
    start(soc).write(REGISTERS.input_address(inlet), SOURCE)
    soc.advance(100)
    assert soc.read(REGISTERS.status) == REGISTERS.DONE | REGISTERS.CONFIGURED
    assert soc.read(REGISTERS.input_address(inlet)) == SOURCE


def test_the_host_can_cut_a_load_short_by_taking_its_bank():
    soc = Soc(STRELA)
    soc.write(REGISTERS.bitstream, RAM)
    start(soc).advance(20)
    with pytest.raises(DeviceFault, match="last word of the bitstream"):
        for _ in range(8):
            soc.access_ram(RAM + 12)


def edited_tile(edit):
    """A simulator set to run a dot product whose PEs went through `edit`."""
    configuration = map_graph(dot_tile(1, 1), STRELA)
    pes = bitstream.decode(configuration.with_parameters({"k": 4}), STRELA)
    for pe in pes.values():
        edit(pe)
    soc = Soc(STRELA)
    soc.configure(bitstream.encode(pes, STRELA), RAM)
    soc.set_output(configuration.output_ports[0], TARGET, 2)
    return soc


def test_sra_is_a_hazard():
    def edit(pe):
        pe[bitstream.ALU] = bitstream.ALU_OPERATIONS.index("sra")

    with pytest.raises(DeviceFault, match=r"PE\(\d,\d\) uses sra"):
        edited_tile(edit)


def test_a_hang_is_found_while_pes_keep_busy():
    def edit(pe):
        pe[bitstream.OPERAND_SOURCE[0]] = bitstream.OperandSource.CONSTANT
        pe[bitstream.CONSTANT], pe[bitstream.DELAY] = 1, 0

    with pytest.raises(DeviceFault, match=r"(?s)no word has passed.*PE\(\d,\d\) has a delay of 0"):
        edited_tile(edit).launch()
