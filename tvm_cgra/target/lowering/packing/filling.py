"""The statements that fill an operand's copies, on the engine that its plan names."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.build import Bindings, counted, loop, sequence, unrolled, when
from tvm_cgra.ir.linear import divide_up, provably_equal, simplify, smallest
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.packing.copies import Copies
from tvm_cgra.target.lowering.packing.gathering import gather
from tvm_cgra.target.lowering.runs import Run, runs_of_row
from tvm_cgra.target.lowering.streams import WORD_BITS
from tvm_cgra.target.lowering.transfers import can_transfer, transfer
from tvm_cgra.target.plan import Plan

_FEWEST_ELEMENTS = {4: 6, 8: 12, 16: 12, 32: 2}
"""By their bits: the host packs shorter runs in less time than it takes to launch them."""


def is_worth_a_launch(words: int | None, fields: int, bits: int, is_whole_row: bool) -> bool:
    if bits == WORD_BITS and is_whole_row:
        return True
    return words is None or words * fields >= _FEWEST_ELEMENTS[bits]


def fill(copies: Copies, plan: Plan, device: Device) -> tirx.Stmt:
    """The fabric does what the DMA cannot, and the host what the fabric cannot or does slower."""
    names, parts = Bindings(), []
    for run in runs_of_row(copies.depth.extent, plan.per_word, copies.parts):
        if constant_of(count := simplify(run.count)) == 0:
            continue
        run = replace(run, count=names.name("count", count))
        filled = _offloaded(copies, run, plan, device)
        filled = _on_host(copies, run) if filled is None else filled
        parts.append(filled if provably_equal(count, copies.words) else when(run.count > 0, filled))
    return names.before(*parts)


def repeat_start(copies: Copies, extra_rows: ir.Expr) -> tirx.Stmt:
    """Continue each copy with its own first rows, as often as it takes."""
    size, extra = copies.axis.extent * copies.words, copies.words * extra_rows

    def lap(number: ir.Expr) -> tirx.Stmt:
        word = tirx.Var("word", "int32")
        stores = [
            tirx.BufferStore(copy, tirx.BufferLoad(copy, [word]), [(number + 1) * size + word])
            for copy in copies.buffers
        ]
        count = smallest(size, extra - number * size)
        return marks.elementwise(counted(word, count, sequence(stores)))

    return loop("lap", divide_up(extra_rows, copies.axis.extent), lap)


def _offloaded(copies: Copies, run: Run, plan: Plan, device: Device) -> tirx.Stmt | None:
    if plan.packer == "dma" and run.step == plan.per_word == 1 and can_transfer(copies.values[0]):
        return transfer(copies.nest(run))
    words = constant_of(run.count) if run.step else 1
    is_whole_row = run.step == plan.per_word == 1
    is_worth = is_worth_a_launch(words, len(run.starts), copies.bits, is_whole_row)
    if plan.packer == "host" or not is_worth:
        return None
    if copies.bits == WORD_BITS:
        return marks.elementwise(copies.nest(run))
    return gather(copies, run, device)


def _on_host(copies: Copies, run: Run) -> tirx.Stmt:
    def words(part: ir.Expr, row: ir.Expr) -> tirx.Stmt:
        if len(run.starts) == run.step == 1:
            return unrolled("k", run.count, lambda t: copies.stores(run, part, row, t))
        return loop("k", run.count, lambda t: copies.stores(run, part, row, t))

    def rows(part: ir.Expr) -> tirx.Stmt:
        return loop("row", copies.axis.extent, lambda row: words(part, row))

    return loop("part", run.parts, rows)
