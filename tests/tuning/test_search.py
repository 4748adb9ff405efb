import json
from dataclasses import replace

import pytest
from support.tuning import matmul, matrices, product_nest
from tvm import tirx

import tvm_cgra
from tvm_cgra import CgraError, planning, tuning
from tvm_cgra.backends.cgra import CgraBuild
from tvm_cgra.ir.visit import rewrite
from tvm_cgra.pipeline import lower
from tvm_cgra.schedules import Plan
from tvm_cgra.tuning.choices import HOST, apply_choices
from tvm_cgra.tuning.journal import read_trials
from tvm_cgra.tuning.proposals import proposals

RELU = """
  %zero = arith.constant 0 : i32
  affine.for %i = 0 to 12 {
    affine.for %j = 0 to 12 {
      %x = affine.load %D[%i, %j] : memref<12x12xi32>
      %y = arith.maxsi %x, %zero : i32
      affine.store %y, %E[%i, %j] : memref<12x12xi32>
    }
  }"""
CHAIN = matrices(
    "ABCDE", 12, product_nest("A", "B", "C", 12), product_nest("C", "B", "D", 12), RELU
)


def choices_in(folder, task):
    return [task.choices(task.replay(trial.trace)) for trial in read_trials(folder)]


def test_the_first_trial_is_the_untuned_build_and_the_best_is_shipped(func, finished_run):
    folder, result = finished_run
    cycles = [trial.cycles for trial in read_trials(folder)]
    assert cycles[0] == result.untuned_cycles == tvm_cgra.compile(func).report.cycles.total
    assert (result.trials, result.new_trials, len(cycles)) == (6, 6, 6)
    report = tvm_cgra.compile(func, database=folder).report
    assert (report.schedule, report.cycles.total) == ("tuned", min(filter(None, cycles)))
    assert result.cycles == report.cycles.total


def test_tuning_overrules_a_wrong_cost_model(func, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "host_product_cycles", lambda product: 1)
    result = tuning.tune(func, tmp_path, trials=2)
    assert result.cycles < result.untuned_cycles / 2
    assert isinstance(result.choices["product0"], Plan)
    assert result.kernel.report.products[0].placement == "cgra"


def test_an_interrupted_run_resumes_into_the_same_trials(func, finished_run, tmp_path):
    def interrupt(line):
        if line.startswith("trial 3/"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tuning.tune(func, tmp_path, trials=6, seed=5, on_trial=interrupt)
    assert len(read_trials(tmp_path)) == 3
    result = tuning.tune(func, tmp_path, trials=6, seed=5)
    assert (result.trials, result.new_trials) == (6, 3)
    assert read_trials(tmp_path) == read_trials(finished_run[0])


def test_an_interrupt_inside_tvm_is_no_failed_trial(func, tmp_path, monkeypatch):
    def interrupt(loop):
        raise KeyboardInterrupt

    monkeypatch.setattr(tuning.Task, "measure", lambda *_: rewrite(func.body, tirx.For, interrupt))
    with pytest.raises(KeyboardInterrupt):
        tuning.tune(func, tmp_path, trials=2)
    assert read_trials(tmp_path) == []


def test_each_trial_varies_one_nest_of_the_best_so_far(tmp_path):
    chain = tvm_cgra.import_text(CHAIN)
    tuning.tune(chain, tmp_path, trials=8)
    tried = choices_in(tmp_path, tuning.Task(chain))
    cycles = [trial.cycles or float("inf") for trial in read_trials(tmp_path)]
    varied = set()
    for number in range(1, 8):
        best = tried[cycles.index(min(cycles[:number]))]
        (nest,) = [nest for nest in best if best[nest] != tried[number][nest]]
        varied.add(nest)
        assert tried[number] not in tried[:number]
    assert varied == {"product0", "product1", "map0"}


def test_scheduling_leaves_the_isolated_function_alone():
    assert "cgra.plan" not in lower(tvm_cgra.import_text(CHAIN)).stages["isolated"].script()


def test_proposals_are_diverse_and_follow_the_seed():
    task = tuning.Task(tvm_cgra.import_text(matmul(48)))

    def plans(seed):
        tried = [task.choices(task.untuned_schedule)]
        while len(tried) < 32:
            tried.append(next(proposals(task.options, tried, tried[0], seed)))
        return [choices["product0"] for choices in tried]

    first = plans(1)
    assert first == plans(1) != plans(2)
    assert len(set(first)) == 32
    on_fabric = [plan for plan in first if plan != HOST]
    for field in ("rows", "order", "transposed", "epilogue", "placement"):
        assert len({getattr(plan, field) for plan in on_fabric}) > 1, field


def test_every_option_reads_back_from_its_schedule():
    task = tuning.Task(tvm_cgra.import_text(CHAIN))
    untuned = task.choices(task.untuned_schedule)
    for nest, options in task.options.items():
        for option in [*options[:: len(options) // 5 + 1], options[-1]]:
            choices = {**untuned, nest: option.choice}
            sch = apply_choices(task.isolation, choices, task.device)
            stored = json.loads(json.dumps(task.trial(sch.trace, 1).trace))
            assert task.choices(task.replay(stored)) == choices


@pytest.mark.parametrize("fault", ["a wrong result", "too much RAM"])
def test_a_faulty_candidate_does_not_count(fault, func, tmp_path, monkeypatch):
    untuned = lower(func).stages["scheduled"].script()
    build = CgraBuild.__init__

    def faulty_build(self, source, scheduled, device):
        build(self, source, scheduled, device)
        if scheduled.script() == untuned:
            return
        if fault == "a wrong result":
            self.lowered = tvm_cgra.import_text(matrices("ABC", 12))
        else:
            self.memory = lambda sample: replace(CgraBuild.memory(self, sample), fits=False)

    monkeypatch.setattr(CgraBuild, "__init__", faulty_build)
    lines = []
    result = tuning.tune(func, tmp_path, trials=2, on_trial=lines.append)
    assert [trial.cycles for trial in read_trials(tmp_path)] == [result.untuned_cycles, None]
    assert (result.failed_trials, result.cycles) == (1, result.untuned_cycles)
    assert ("arg2" if fault == "a wrong result" else "does not fit the RAM") in lines[1]


def test_a_function_without_choices_takes_one_trial(tmp_path):
    floats = matmul(4).replace("i32", "f32").replace("muli", "mulf").replace("addi", "addf")
    for text in (floats, matrices("A", 4)):
        func = tvm_cgra.import_text(text)
        result = tuning.tune(func, tmp_path)
        assert result.trials == 1
        assert result.kernel.report.products == tvm_cgra.compile(func).report.products


def test_required_offloading_passes_over_records_on_the_host(tmp_path):
    tiny = tvm_cgra.import_text(matmul(2))
    assert tuning.tune(tiny, tmp_path, trials=1).choices == {"product0": HOST}
    with pytest.warns(tuning.UntunedWarning, match="offloads every product"):
        tvm_cgra.compile(tiny, database=tmp_path, require_offload=True)
    result = tuning.tune(tiny, tmp_path, trials=2, require_offload=True)
    assert (result.new_trials, result.kernel.report.products[0].placement) == (2, "cgra")


def test_what_cannot_be_tuned_is_refused(func, tmp_path):
    with pytest.raises(CgraError, match="the target llvm"):
        tuning.tune(func, tmp_path, target="llvm")
    with pytest.raises(CgraError, match="positive integer, not 0"):
        tuning.tune(func, tmp_path, trials=0)
    with pytest.raises(CgraError, match="no other schedule"):
        tvm_cgra.compile(func, schedule="rows3", database=tmp_path)
