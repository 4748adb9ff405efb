"""The statements that fill an operand's copies, on the engine that its plan names."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.build import Bindings, counted, loop, sequence, unrolled, when
from tvm_cgra.ir.linear import divide_up, simplify, smallest
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.fields import Run, runs_of_row
from tvm_cgra.target.lowering.packing.copies import Copies
from tvm_cgra.target.lowering.packing.gathering import gather, is_worth_gathering
from tvm_cgra.target.plan import Plan


def fill(copies: Copies, plan: Plan, device: Device) -> tirx.Stmt:
    """What the plan's engine cannot do on this device, or only slower, is left to the host."""
    names, parts = Bindings(), []
    for run in runs_of_row(copies.depth.extent, plan.per_word):
        if constant_of(count := simplify(run.count)) == 0:
            continue
        run = replace(run, count=names.name("count", count))
        filled = _offloaded(copies, run, plan, device)
        filled = _on_host(copies, run) if filled is None else filled
        parts.append(filled if plan.per_word == 1 else when(run.count > 0, filled))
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
    if plan.packer == "host":
        return None
    if copies.copies_words:
        return marks.elementwise(copies.nest(run))
    # Only the last word of a row is ever filled in part by a single element.
    is_odd_one = len(run.starts) == 1 < plan.per_word
    if is_odd_one or not is_worth_gathering(constant_of(run.count), len(run.starts)):
        return None
    return gather(copies, run, device)


def _on_host(copies: Copies, run: Run) -> tirx.Stmt:
    def words(row: ir.Expr) -> tirx.Stmt:
        return unrolled("k", run.count, lambda t: copies.stores(run, row, t), steps)

    steps = 4 if len(run.starts) == run.step == 1 else 1
    return loop("row", copies.axis.extent, words)
