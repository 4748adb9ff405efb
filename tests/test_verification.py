"""A build fails when what it would ship is wrong."""

import dataclasses

import pytest
from support.products import Case
from tvm import s_tir, tirx

import tvm_cgra
from tvm_cgra import VerificationError
from tvm_cgra.backends import cgra
from tvm_cgra.fabric.bitstream import WORDS_PER_PE
from tvm_cgra.ir.blocks import with_body
from tvm_cgra.ir.visit import rewrite
from tvm_cgra.target.lowering import driver

CASE = Case("s32", "s32", 12, 10, 16, alpha=3, beta=5)


def test_a_corrupted_bitstream_is_caught(monkeypatch):
    map_graph = driver.map_graph

    def with_other_initial_values(*arguments):
        configuration = map_graph(*arguments)
        words = [w ^ (i % WORDS_PER_PE == 2) for i, w in enumerate(configuration.words)]
        return dataclasses.replace(configuration, words=tuple(words))

    monkeypatch.setattr(driver, "map_graph", with_other_initial_values)
    with pytest.raises(VerificationError, match=r"on the simulator.*arg2\[0, 0\]"):
        CASE.compile(schedule="rows3")


def test_a_broken_schedule_is_caught():
    func = tvm_cgra.import_text(CASE.mlir())
    isolated = tvm_cgra.create_schedule(func).mod["main"]

    def drop_last_column(loop):
        return with_body(loop, loop.body, extent=loop.extent - 1) if loop.extent == 10 else loop

    broken = isolated.with_body(rewrite(isolated.body, tirx.For, drop_last_column))
    with pytest.raises(VerificationError, match=r"scheduled function.*arg2\[0, 9\]"):
        tvm_cgra.compile(func, schedule=s_tir.Schedule(broken))


def test_a_long_run_is_extrapolated_and_still_checked(monkeypatch):
    case = Case("s32", "s32", 64, 64, 64)
    simulated = case.compile().report.cycles.total
    monkeypatch.setattr(cgra, "CYCLE_BUDGET", simulated // 2)
    report = case.compile().report
    assert report.cycles.extrapolated > simulated // 4
    assert report.cycles.total == pytest.approx(simulated, rel=0.05)
    assert "launches run on LLVM" in report.checks[-1]
    assert "extrapolated" in str(report)
