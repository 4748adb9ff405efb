"""C that drives the fabric: against the simulator, and as the device's compiler sees it."""

import re

import numpy as np
import pytest
from support.native import RV32, WARNINGS, run_natively, run_tool
from tvm import tirx

from tvm_cgra.fabric import Graph, load_device, map_graph
from tvm_cgra.ir.build import index, loop, nothing, sequence
from tvm_cgra.ir.signature import Parameter, parameters_of, with_parameters
from tvm_cgra.output import write_folder
from tvm_cgra.target import cgen

DEVICE = load_device()
REGISTERS = DEVICE.registers
COUNT = 48


def write(register, value):
    return tirx.Evaluate(tirx.call_extern("int32", "cgra_write", register, value))


def address(element):
    return tirx.call_extern("int32", "cgra_address", tirx.address_of(element))


def launch():
    status = tirx.call_extern("int32", "cgra_read", REGISTERS.status)
    wait = tirx.While(tirx.EQ(status & REGISTERS.DONE, index(0)), nothing())
    return sequence([write(REGISTERS.control, REGISTERS.START), wait])


def square_reversed():
    """out[i] = a[-1 - i] ** 2 + 1: the host reverses, the fabric squares, and the host adds."""
    graph = Graph()
    value = graph.input()
    graph.output(graph.binary("mul", value, value))
    mapped = map_graph(graph, DEVICE)
    words, inputs, outputs = mapped.words, mapped.input_ports, mapped.output_ports
    a, out = (tirx.decl_buffer((COUNT,), "int32", name) for name in ("a", "out"))
    packed = tirx.decl_buffer((COUNT,), "int32", "packed", scope="global.bank1")
    squares = tirx.decl_buffer((COUNT,), "int32", "squares", scope="global.interleaved")
    table = tirx.decl_buffer((len(words),), "int32", "bitstream")

    def add_one(group):
        part = tirx.Var("part", "int32")
        store = tirx.BufferStore(out, squares[group * 4 + part] + 1, [group * 4 + part])
        return tirx.For(part, index(0), index(4), tirx.ForKind.UNROLLED, store)

    body = [
        tirx.AllocBuffer(packed),
        tirx.AllocBuffer(squares),
        write(REGISTERS.control, REGISTERS.CLEAR_STREAMS | REGISTERS.RECONFIGURE),
        write(REGISTERS.bitstream, address(table[0])),
        launch(),
        loop("i", COUNT, lambda i: tirx.BufferStore(packed, a[COUNT - 1 - i], [i])),
        write(REGISTERS.input_address(inputs[0]), address(packed[0])),
        write(REGISTERS.input_size(inputs[0]), 4 << REGISTERS.STRIDE_SHIFT | 4 * COUNT),
        write(REGISTERS.output_address(outputs[0]), address(squares[0])),
        write(REGISTERS.output_size(outputs[0]), 4 * COUNT),
        launch(),
        loop("group", COUNT // 4, add_one),
    ]
    func = tirx.PrimFunc([a, out], sequence(body))
    data = Parameter(table, "bitstream", np.array(words, np.uint32).tobytes())
    return with_parameters(func, [*parameters_of(func), data])


@pytest.mark.parametrize("overlaps", [{}, {"arg1": ("arg0", 0)}])
def test_the_fabric_sees_pools_and_static_data(overlaps):
    a = np.random.default_rng(0).integers(-(2**31), 2**31, COUNT, np.int32)
    inputs = {"arg0": a, "arg1": np.zeros_like(a)}
    outputs = run_natively(square_reversed(), DEVICE, inputs, calls=2, overlaps=overlaps)
    np.testing.assert_array_equal(outputs["arg1"], a[::-1] ** 2 + 1)
    np.testing.assert_array_equal(outputs["arg0"], outputs["arg1"] if overlaps else a)


def test_the_devices_code_is_tight(tmp_path):
    write_folder(tmp_path, cgen.emit(cgen.prepare(square_reversed(), DEVICE)))
    assembly = run_tool(*RV32, *WARNINGS, "-S", "-o", "-", tmp_path / "kernel_main.c")
    assert not re.search(r"\b(call|mul|slli|sp)\b", assembly)
    # The base of the registers is loaded far less often than they are written.
    assert assembly.count(f",{REGISTERS.base}") <= 4
    unrolled_loop = assembly[assembly.rindex(".align\t2") :]
    bases = re.findall(r"\b(lw|sw)\t\w+,-?\d+\((\w+)\)", unrolled_loop)
    assert (len(bases), len(set(bases))) == (8, 2)
