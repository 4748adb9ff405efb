"""Replace launches with bitstreams and register writes.

The fabric is idle from a launch's end to the next start, so the host does as little as it can
there: it computes values before it waits, and writes once what a loop of launches shares.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.fabric import Configuration, Device, Graph, MappingError, map_graph
from tvm_cgra.fabric.device import WORD_BYTES
from tvm_cgra.ir.build import (
    Bindings,
    assign,
    index,
    marked,
    nothing,
    scalar,
    sequence,
    value_of,
    when,
)
from tvm_cgra.ir.linear import simplify
from tvm_cgra.ir.signature import Parameter, parameters_of, with_parameters
from tvm_cgra.ir.visit import (
    distinct,
    find_all,
    find_marks,
    mutate,
    rewrite,
    rewrite_marks,
    uses,
    written_buffers,
)
from tvm_cgra.target.lowering import marks, registers
from tvm_cgra.target.lowering.dataflow import Dataflow, read_dataflow

BITSTREAM_KEY = "bitstream"
"""The start of the keys of the parameters that hold bitstreams."""


@dataclass(frozen=True, eq=False)
class _Setting:
    """What one register must hold at a start."""

    register: int
    value: ir.Expr
    depends_on: list[ir.Expr]
    is_size: bool


def drive_fabric(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    driver = _Driver(device)
    body = driver.replace_launches(rewrite(func.body, tirx.For, _hoist_names))
    if not driver.bitstreams:
        return func
    body = rewrite_marks(body, marks.WAIT, lambda _: driver.wait())
    bitstreams = list(driver.bitstreams.values())
    if not driver.first_load_claims:
        claim = registers.claim(device.registers, bitstreams[0].var)
        body = sequence([when(registers.is_busy(device.registers), claim), body])
    return with_parameters(func.with_body(body), [*parameters_of(func), *bitstreams])


class _Driver:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._registers = device.registers
        self.bitstreams: dict[tuple[Graph, tuple[int, ...]], Parameter] = {}
        self.first_load_claims = False
        """Whether the first load always runs, once, and so can take the fabric over."""
        self._branches = 0

    def wait(self) -> tirx.Stmt:
        return registers.wait_until_done(self._registers)

    def replace_launches(self, body: tirx.Stmt) -> tirx.Stmt:
        def visit(stmt: tirx.Stmt, mutator: tvm_ffi.StructuralMutator) -> tirx.Stmt:
            launches = find_marks(stmt, marks.LAUNCH)
            if not launches:
                return stmt
            if len(launches) == 1 and (isinstance(stmt, tirx.For) or stmt.same_as(launches[0])):
                flow = read_dataflow(launches[0].body)
                varies = _variation_in(stmt)
                if not any(map(varies, flow.parameters.values())):
                    return self._configured(stmt, flow, varies)
            branches = not isinstance(stmt, tirx.AttrStmt)
            self._branches += branches
            stmt = mutator.default_mutate(stmt)
            self._branches -= branches
            return stmt

        kinds = (tirx.For, tirx.While, tirx.IfThenElse, tirx.AttrStmt)
        return mutate(body, kinds, visit)

    def _configured(
        self, region: tirx.Stmt, flow: Dataflow, varies: Callable[[ir.Expr], bool]
    ) -> tirx.Stmt:
        """A region whose launches all use one configuration, which is loaded before it."""
        configuration = _map(flow, self._device)
        claims = not self.bitstreams and not self._branches
        self.first_load_claims |= claims
        bitstream = self._bitstream(flow.graph, configuration)
        settings = self._settings(flow, configuration)
        changing = [setting for setting in settings if any(map(varies, setting.depends_on))]
        fixed = [setting for setting in settings if setting not in changing]
        patches = [
            tirx.BufferStore(bitstream, _patched(patch.base_bits, value), [index(patch.word)])
            for name, value in flow.parameters.items()
            for patch in configuration.patches[name]
        ]
        names = Bindings()
        addresses, sizes = _writes(fixed, names)
        if claims:
            load = [registers.claim(self._registers, bitstream), *addresses]
        else:
            # A port whose size is 0 ignores its address, so addresses go in during the load.
            start = registers.start_loading(self._registers, bitstream)
            load = [self.wait(), start, *addresses, self.wait()]
        setup = names.before(*patches, *load, *sizes)
        if not isinstance(region, tirx.For):
            return sequence([setup, registers.start(self._registers)])
        memory, launch = self._launch(changing)
        streamed = {stream.first.source for stream in (*flow.inputs, *flow.outputs)}
        early = [a for a in find_all(region, tirx.AllocBuffer) if a.buffer in streamed]
        region = rewrite(region, tirx.AllocBuffer, lambda a: nothing() if a in early else a)
        region = rewrite_marks(region, marks.LAUNCH, lambda _: launch)
        return marked(marks.SCOPE, sequence([*early, setup, *memory, region]))

    def _launch(self, settings: list[_Setting]) -> tuple[list[tirx.Stmt], tirx.Stmt]:
        """One launch of a loop, and the variables in which the loop remembers the last sizes."""
        names = Bindings()
        addresses, sizes = _writes(settings, names)
        start = registers.start(self._registers)
        values = distinct(names.name("size", s.value) for s in settings if s.is_size)
        last = {scalar("last_size"): value for value in values}
        memory = [stmt for v in last for stmt in (tirx.AllocBuffer(v), assign(v, 0))]
        changed = tirx.any(False, *(tirx.NE(value_of(v), now) for v, now in last.items()))
        remember = [assign(variable, now) for variable, now in last.items()]
        launch = [self.wait(), when(changed, sequence(sizes)), *addresses, start, *remember]
        return memory, names.before(*launch)

    def _settings(self, flow: Dataflow, configuration: Configuration) -> list[_Setting]:
        layout, settings = self._registers, []
        for port, stream in zip(configuration.input_ports, flow.inputs, strict=True):
            stride = stream.stride_register(self._device)
            size = (stride << layout.STRIDE_SHIFT) | simplify(stream.count * stride)
            address = registers.bus_address(stream.first)
            settings += [
                _Setting(layout.input_address(port), address, list(stream.first.indices), False),
                _Setting(layout.input_size(port), size, [stream.count, stride], True),
            ]
        for port, stream in zip(configuration.output_ports, flow.outputs, strict=True):
            address = registers.bus_address(stream.first)
            settings += [
                _Setting(layout.output_address(port), address, list(stream.first.indices), False),
                _Setting(layout.output_size(port), stream.count * WORD_BYTES, [stream.count], True),
            ]
        return settings

    def _bitstream(self, graph: Graph, configuration: Configuration) -> tirx.Var:
        # Equal words may be patched in different places, and one graph may have several mappings.
        identity = graph, configuration.words
        if identity not in self.bitstreams:
            key = f"{BITSTREAM_KEY}{len(self.bitstreams)}"
            words = np.array(configuration.words, "<u4")
            buffer = tirx.decl_buffer(words.shape, "uint32", key)
            self.bitstreams[identity] = Parameter(buffer, key, words.tobytes())
        return self.bitstreams[identity].var


def _map(flow: Dataflow, device: Device) -> Configuration:
    """Where some streams have banks of their own, give the others the first ports.

    A bank prefers the master whose number is nearest its last one's, so streams on neighbouring
    ports keep winning against the host, whose accesses then cost the fabric nothing.
    """
    is_apart = [stream.first.source.scope().startswith("global.bank") for stream in flow.inputs]
    if any(is_apart) and is_apart.count(False) > 1:
        order = sorted(range(len(is_apart)), key=is_apart.__getitem__)
        with suppress(MappingError):
            fixed = map_graph(flow.graph, device, tuple(map(order.index, range(len(order)))))
            if fixed.throughput == 1:
                return fixed
    return map_graph(flow.graph, device)


def _hoist_names(loop: tirx.For) -> tirx.Stmt:
    """Compute before a loop of launches the sizes and limits that are the same in every turn."""
    if not find_marks(loop, marks.LAUNCH):
        return loop
    varying = {inner.loop_var for inner in find_all(loop, tirx.For)}
    hoisted = []

    def hoist(name: tirx.Bind) -> tirx.Stmt:
        if uses(name.value, varying) or find_all(name.value, (ir.TensorLoad, ir.Call)):
            varying.add(name.var)
            return name
        hoisted.append(name)
        return nothing()

    loop = rewrite(loop, tirx.Bind, hoist)
    return sequence([*hoisted, loop])


def _variation_in(region: tirx.Stmt) -> Callable[[ir.Expr], bool]:
    """A test of whether a value can differ between the launches of a region."""
    if not isinstance(region, tirx.For):
        return lambda _: False
    changing = {
        *(loop.loop_var for loop in find_all(region, tirx.For)),
        *(binding.var for binding in find_all(region, tirx.Bind)),
        *written_buffers(region),
    }
    return lambda value: uses(value, changing)


def _writes(settings: list[_Setting], names: Bindings) -> tuple[list[tirx.Stmt], list[tirx.Stmt]]:
    """The writes of the addresses and of the sizes, with their values named beforehand."""
    addresses: list[tirx.Stmt] = []
    sizes: list[tirx.Stmt] = []
    for setting in settings:
        name, writes = ("size", sizes) if setting.is_size else ("address", addresses)
        writes.append(registers.write(setting.register, names.name(name, setting.value)))
    return addresses, sizes


def _patched(other_bits: int, value: ir.Expr) -> ir.Expr:
    word = value.astype("uint32")
    return word | tirx.const(other_bits, "uint32") if other_bits else word
