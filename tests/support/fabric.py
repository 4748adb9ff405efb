"""Devices, graphs and launches for the tests of the fabric."""

from dataclasses import replace

import numpy as np

from tvm_cgra.fabric import Graph, Soc, load_device

STRELA = load_device()
RAM = STRELA.memory.interleaved_base


def array(rows, columns, banks=4):
    """STRELA with another grid, and a pair of ports for each column."""
    ports = {"input_ports": columns, "output_ports": columns}
    memory = replace(STRELA.memory, interleaved_banks=banks)
    return replace(
        STRELA, name=f"{rows}x{columns}", rows=rows, columns=columns, memory=memory, **ports
    )


def copies(lanes, fan_out=1):
    graph = Graph()
    for _ in range(lanes):
        stream = graph.input()
        for _ in range(fan_out):
            graph.output(stream)
    return graph


def dot_tile(rows, columns, *, differences=False, packed_bytes=False):
    graph = Graph()
    lefts = [graph.input() for _ in range(rows)]
    rights = [graph.input() for _ in range(columns)]
    for left in lefts:
        for right in rights:
            product = graph.binary("mul", left, right)
            if packed_bytes:
                biased = graph.binary("add", product, graph.constant(32512 << 16 | 1 << 15))
                product = graph.binary("srl", biased, graph.constant(16))
            total = graph.accumulate(product, graph.parameter("k"))
            graph.output(
                graph.binary("sub", total, graph.previous(total)) if differences else total
            )
    return graph


def rank_two_update():
    """a + p * w1 + q * w2 on two rows, which share the streams w1 and w2."""
    graph = Graph()
    shared = [graph.input(), graph.input()]
    for row in range(2):
        total = graph.input()
        for term, stream in enumerate(shared):
            factor = graph.parameter(f"p{row}{term}")
            total = graph.binary("add", total, graph.binary("mul", factor, stream))
        graph.output(total)
    return graph


def scaled_sums(lanes):
    """alpha * x + beta * y in each lane."""
    graph = Graph()
    for _ in range(lanes):
        terms = [graph.binary("mul", graph.input(), graph.parameter(name)) for name in "ab"]
        graph.output(graph.binary("add", *terms))
    return graph


def chains(lanes, operations):
    graph = Graph()
    for _ in range(lanes):
        stream = graph.input()
        for operation in operations:
            stream = graph.binary(operation, stream, graph.constant(3))
        graph.output(stream)
    return graph


def rectifiers(lanes):
    graph = Graph()
    for _ in range(lanes):
        stream = graph.input()
        graph.output(graph.binary("mul", stream, graph.compare(">0", stream)))
    return graph


def prepare(configuration, inputs, counts, parameters=None, **options):
    """A configured simulator with its streams set, and views of where the outputs will be."""
    soc = Soc(configuration.device, **options)
    soc.configure(configuration.with_parameters(parameters or {}), RAM)
    address, outputs = RAM + 4 * len(configuration.words), []
    for port, words in zip(configuration.input_ports, inputs, strict=True):
        soc.words(address, len(words))[:] = words
        soc.set_input(port, address, len(words))
        address += 4 * len(words)
    for port, count in zip(configuration.output_ports, counts, strict=True):
        soc.set_output(port, address, count)
        outputs.append(soc.words(address, count))
        address += 4 * count
    return soc, outputs


def random_words(rng, count):
    """Full-range words, mixed with the small ones that shifts and comparisons tell apart."""
    wide = rng.integers(-(2**31), 2**31, count)
    return np.where(rng.random(count) < 0.5, wide, rng.integers(-2, 35, count)).astype(np.int32)
