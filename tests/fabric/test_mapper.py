from dataclasses import replace

import numpy as np
import pytest
from support import fabric
from support.fabric import STRELA, array, dot_tile, prepare, random_words

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import Graph, MappingError, map_graph
from tvm_cgra.fabric.graph import BINARY_OPERATIONS, COMPARISONS, Constant, Stream
from tvm_cgra.fabric.mapper import search

OPERATIONS = {
    "add": np.add,
    "mul": np.multiply,
    "sub": np.subtract,
    "shl": np.left_shift,
    "srl": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "==0": lambda x: x == 0,
    ">0": lambda x: x.view(np.int32) > 0,
    "select": lambda if_false, if_true, condition: np.where(condition & 1, if_true, if_false),
}


def evaluate(graph, inputs, parameters):
    """What the outputs should be, by numpy."""
    streams, outputs, inputs = [], [], iter(inputs)

    def value(operand):
        if isinstance(operand, Stream):
            return streams[operand.node]
        # A parameter that only dead nodes use has no value.
        number = (
            operand.value if isinstance(operand.value, int) else parameters.get(operand.value, 4)
        )
        return np.uint32(number % 2**32)

    for node in graph.nodes:
        operands = [value(operand) for operand in node.operands]
        if node.operation == "input":
            result = next(inputs)
        elif node.operation == "output":
            outputs.append((result := operands[0]).view(np.int32))
        elif node.operation == "accumulate":
            period = int(value(node.setting))
            result = np.cumsum(operands[0])[period - 1 :: period]
        elif node.operation == "previous":
            result = np.append(value(node.setting), operands[0][:-1])
        else:
            result = OPERATIONS[node.operation](*operands)
        streams.append(result.astype(np.uint32))
    return outputs


def check_on_simulator(graph, device, rng, length=48):
    configuration = map_graph(graph, device)
    parameters = {
        name: 4 if name == "k" else int(random_words(rng, 1)[0]) for name in configuration.patches
    }
    inputs = [random_words(rng, length) for _ in configuration.input_ports]
    expected = evaluate(graph, inputs, parameters)
    soc, outputs = prepare(configuration, inputs, map(len, expected), parameters)
    for _ in range(2):
        soc.launch()
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output, wanted)
            output[:] = 0


def random_graph(rng, device):
    graph = Graph()
    # Streams can be joined only if they have the same number of tokens.
    dense = [graph.input() for _ in range(rng.integers(device.input_ports) + 1)]
    sparse = []

    def pick(items):
        return items[rng.integers(len(items))]

    def constant():
        number = int(random_words(rng, 1)[0])
        return graph.parameter(f"p{number % 3}") if number % 2 else graph.constant(number)

    made = []
    for _ in range(rng.integers(min(device.pes * 2 // 3, 16)) + 1):
        pool = sparse if sparse and rng.random() < 0.3 else dense
        first = pick(pool[-3:])
        pair = [first, pick(pool) if rng.random() < 0.6 else constant()][:: pick([1, -1])]
        match rng.integers(9):
            case 0:
                pool.append(graph.compare(pick(COMPARISONS), first))
            case 1:
                pool.append(graph.select(pick(pool), *pair))
            case 2:
                pool.append(graph.previous(first, constant()))
            case 3:
                pool = sparse
                pool.append(graph.accumulate(pick(dense), pick([4, graph.parameter("k")])))
            case _:
                pool.append(graph.binary(pick(BINARY_OPERATIONS), *pair))
        made.append(pool[-1])
    graph.output(made[-1])
    for _ in range(rng.integers(device.output_ports)):
        graph.output(pick(dense + sparse))
    return graph


@pytest.mark.parametrize(
    ("device", "count"),
    [
        (STRELA, 40),
        (array(2, 2), 20),
        (array(4, 6), 10),
        (array(8, 8), 6),
        (replace(array(3, 5), input_ports=2, output_ports=3), 10),
        (array(5, 1), 10),
        (array(1, 3), 10),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_random_graphs_compute_what_numpy_does(device, count):
    rng, mapped = np.random.default_rng(device.pes), 0
    for _ in range(count):
        try:
            check_on_simulator(random_graph(rng, device), device, rng)
            mapped += 1
        except MappingError:
            pass
    assert mapped >= count * 0.7


FULL_RATE = {
    **{f"{lanes} copies": (fabric.copies(lanes), STRELA) for lanes in (1, 2, 3, 4)},
    "fan-out": (fabric.copies(1, 4), STRELA),
    **{f"{p}x{q}": (dot_tile(p, q), STRELA) for p, q in [(1, 1), (2, 1), (3, 1), (2, 2)]},
    "2x2 differences": (dot_tile(2, 2, differences=True), STRELA),
    "3x1 differences": (dot_tile(3, 1, differences=True), STRELA),
    "2x2 bytes": (dot_tile(2, 2, packed_bytes=True), STRELA),
    "rank two": (fabric.rank_two_update(), STRELA),
    "scaled sums": (fabric.scaled_sums(2), STRELA),
    "chains": (fabric.chains(4, ["mul", "add", "srl"]), STRELA),
    "rectifiers": (fabric.rectifiers(4), STRELA),
    "1x1 on 2x2": (dot_tile(1, 1, differences=True), array(2, 2)),
    "3x2 on 4x6": (dot_tile(3, 2, differences=True), array(4, 6)),
    "4x2 on 8x8": (dot_tile(4, 2, packed_bytes=True), array(8, 8)),
}


@pytest.mark.parametrize("name", FULL_RATE)
def test_the_compilers_graphs_run_exactly_at_a_token_a_cycle(name):
    graph, device = FULL_RATE[name]
    assert map_graph(graph, device).throughput == 1
    check_on_simulator(graph, device, np.random.default_rng(0))


def test_differences_keep_up_with_short_periods():
    assert map_graph(dot_tile(2, 2, differences=True), STRELA).throughput_with({"k": 4}) == 1


def test_paths_that_cannot_be_balanced_still_map_and_report_their_rate():
    graph = Graph()
    stream = graph.input()
    graph.output(graph.select(graph.compare(">0", stream), stream, graph.constant(0)))
    assert 0.7 < map_graph(graph, STRELA).throughput < 1


def test_a_period_is_patched_without_disabling_an_input_made_later():
    graph = Graph()
    graph.output(graph.accumulate(graph.input(), graph.parameter("k")))
    graph.input()
    graph.input()
    check_on_simulator(graph, array(1, 3), np.random.default_rng(0))
    with pytest.raises(CgraError, match="period k must be 1 to 65535, not 65536"):
        map_graph(graph, STRELA).with_parameters({"k": 65536})


def test_mapping_is_deterministic_and_shared_by_graphs_of_one_shape():
    first = map_graph(fabric.chains(3, ["add", "mul"]), STRELA)
    search._search.cache_clear()
    assert map_graph(fabric.chains(3, ["add", "mul"]), STRELA) == first
    assert map_graph(fabric.chains(3, ["xor", "sub"]), STRELA) != first
    assert search._search.cache_info().misses == 1
    assert len({dot_tile(2, 2), dot_tile(2, 2), dot_tile(3, 1)}) == 2


def three_selects():
    graph = Graph()
    streams = [graph.input() for _ in range(3)]
    for _ in range(3):
        graph.output(graph.select(*streams))
    return graph


@pytest.mark.parametrize(
    ("graph", "device", "message"),
    [
        (fabric.copies(5), STRELA, "needs 5 input ports and the device has 4"),
        (fabric.copies(1, 5), STRELA, "needs 5 output ports and the device has 4"),
        (fabric.chains(1, ["add"] * 17), STRELA, "needs 17 PEs and the device has 16"),
        (three_selects(), array(1, 3), r"links between PEs ran out.*PE\(0,\d\)"),
        (Graph(), STRELA, "no output"),
    ],
)
def test_a_failure_names_the_resource(graph, device, message):
    with pytest.raises(MappingError, match=message):
        map_graph(graph, device)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.binary("sra", x, x), "no operation 'sra'"),
        (lambda g, x: g.binary("add", x, 3), "3 is not a value of this graph"),
        (lambda g, x: g.select(x, Constant(1), Constant(2)), "needs a stream"),
        (lambda g, x: g.accumulate(x, 65536), "not every 65536"),
        (lambda g, x: g.constant(2**32), "must fit 32 bits"),
    ],
)
def test_what_no_pe_can_do_is_refused(build, message):
    graph = Graph()
    with pytest.raises(CgraError, match=message):
        build(graph, graph.input())
