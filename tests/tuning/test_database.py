import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.tuning import matmul, rewrite_trials
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.builder import BuilderInput

import tvm_cgra
from tvm_cgra import CgraError, tuning
from tvm_cgra.tuning.identity import function_digest
from tvm_cgra.tuning.journal import FILE_NAME, append_trial, read_trials

OTHER_DEVICE = replace(tvm_cgra.load_device(), register_base=0x2008_0000)


def digest(text, **options):
    return function_digest(tvm_cgra.import_text(text, **options))


def build_untuned(func, database, reason, **options):
    with pytest.warns(tuning.UntunedWarning, match=reason):
        report = tvm_cgra.compile(func, database=database, **options).report
    assert report.schedule == "auto"
    return report


def test_the_spelling_of_a_function_does_not_matter():
    respelled = "// é\n\n" + matmul().replace("%A", "%left").replace("%k", "%l")
    assert digest(respelled.replace("\n", "\r\n"), filename="other.mlir") == digest(matmul())


def test_each_change_of_meaning_makes_another_function():
    changes = [
        ("12", "13"),
        ("%k = 0 to 12", "%k = 0 to 11"),
        ("%A[%i, %k]", "%A[%k, %i]"),
        ("%A[%i, %k]", "%B[%i, %k]"),
        ("addi", "subi"),
        ("addi", "xori"),
        ("addi", "ori"),
        ("i32", "i16"),
        ("@mm", "@other"),
        ("@mm(", "@mm(%unused: i32, "),
    ]
    digests = {digest(matmul().replace(*change)) for change in changes} | {digest(matmul())}
    assert len(digests) == len(changes) + 1


def test_a_bound_value_is_part_of_the_function():
    text = matmul().replace("@mm(", "@mm(%n: index, ").replace("%k = 0 to 12", "%k = 0 to %n")
    assert len({digest(text, bind=bind) for bind in ({}, {"n": 7}, {"n": 8})}) == 3


def test_records_of_other_functions_and_devices_are_not_applied(func, database):
    build_untuned(tvm_cgra.import_text(matmul(8)), database, "no record of this function")
    build_untuned(func, database, "no record of this function", target=OTHER_DEVICE)
    assert tuning.tune(func, database, trials=1, target=OTHER_DEVICE).new_trials == 1
    assert len(read_trials(database)) == 7


def test_a_record_that_became_slower_gives_way_until_it_is_measured_again(
    func, database, finished_run
):
    slowest = max(trial.cycles or 0 for trial in read_trials(database))
    rewrite_trials(database, lambda trial: {"cycles": 1} if trial.cycles == slowest else {})
    report = build_untuned(func, database, f"now takes {slowest:,} cycles")
    assert report.cycles.total == finished_run[1].untuned_cycles
    again = tuning.tune(func, database, trials=6)
    assert (again.new_trials, again.cycles) == (0, finished_run[1].cycles)
    assert again.kernel.report.schedule == "tuned"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"product0"', '"gone"', "no longer apply"),
        ('"Annotate"', '"Unheard"', "no longer apply"),
        ("product0_init", "gone", "no longer builds"),
    ],
)
def test_a_record_that_no_longer_lowers_gives_way(old, new, reason, tmp_path):
    func = tvm_cgra.import_file(Path(__file__).parents[2] / "examples/benchmarks/mm16.mlir")
    task = tuning.Task(func)
    trial = task.trial(task.untuned_schedule.trace, 1)
    trace = json.loads(json.dumps(trial.trace).replace(old, new))
    append_trial(tmp_path, replace(trial, trace=trace))
    build_untuned(func, tmp_path, reason)
    assert tuning.tune(func, tmp_path, trials=1).kernel.report.schedule == "tuned"


def test_a_line_cut_anywhere_loses_no_other(database):
    path = database / FILE_NAME
    whole, trials = path.read_bytes(), read_trials(database)
    last = whole.rindex(b"\n", 0, -1) + 1
    for end in (last + 1, last + 12, last + 200, len(whole) - 2, len(whole) - 1):
        path.write_bytes(whole[:end])
        finished = trials if end == len(whole) - 1 else trials[:-1]
        assert read_trials(database) == finished
        append_trial(database, trials[0])
        assert read_trials(database) == [*finished, trials[0]]
        assert path.read_bytes().startswith(whole[:end])


def test_line_ends_and_a_byte_order_mark_are_no_damage(database):
    path, trials = database / FILE_NAME, read_trials(database)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read_trials(database) == trials


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"\xff\x00\xfe", ":1: the database is damaged"),
        (lambda data: data + b"notes\n", ":7: .* not JSON"),
        (lambda data: data[:99] + b"\n" + data, ":1: .* not JSON"),
        (lambda data: b"[" * 100_000 + b"\n", "not JSON"),
        (lambda data: b"[1, 2]\n", "no format version"),
        (lambda data: b'{"version": 1}\n', "checksum"),
        (lambda data: data.replace(b'"cycles": ', b'"cycles": 1', 1), ":1: .* checksum"),
        (lambda data: data + b'{"version": 2}\n', ":7: .* format version 2, .* upgrade"),
    ],
)
def test_a_damaged_or_newer_database_is_refused_and_kept(damage, message, func, database):
    path = database / FILE_NAME
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(CgraError, match=message):
        tvm_cgra.compile(func, database=database)
    with pytest.raises(CgraError, match=message):
        tuning.tune(func, database)
    assert path.read_bytes() == damaged


def test_a_folder_that_is_not_there_is_refused(func, tmp_path):
    with pytest.raises(CgraError, match=r"there is no folder .*absent"):
        tvm_cgra.compile(func, database=tmp_path / "absent")
    (tmp_path / "file").write_text("mine")
    with pytest.raises(CgraError, match="cannot make the database's folder"):
        tuning.tune(func, tmp_path / "file")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_metaschedule_gets_the_best_trace_for_its_device_only(func, database, finished_run):
    task = tuning.Task(func)
    records = tuning.TuningDatabase(database, task)
    assert len(records) == 6
    sch = ms.tir_integration.compile_tir(records, task.mod, task.target)
    assert tvm_cgra.compile(func, schedule=sch).report.cycles.total == finished_run[1].cycles
    other = tuning.Task(tvm_cgra.import_text(matmul(8)))
    assert records.query_schedule(other.mod, task.target, "main") is None
    assert records.query_schedule(task.mod, tvm_cgra.tvm_target(OTHER_DEVICE), "main") is None


def test_metaschedules_clean_up_deletes_nothing_else(func, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").touch()
    task = tuning.Task(func)
    candidate = BuilderInput(task.untuned_schedule.mod, task.target)
    builder = tuning.SimulatorBuilder(task)
    for built in builder.build([candidate, candidate]):
        assert list(Path(built.artifact_path).parent.iterdir()) == []
        ms.utils.remove_build_dir(built.artifact_path)
    assert (tmp_path / "mine").exists()


def test_a_database_of_the_first_release_still_applies():
    folder = Path(__file__).with_name("version1")
    func = tvm_cgra.import_file(folder / "gemm.mlir")
    records = tuning.TuningDatabase(folder, tuning.Task(func)).get_all_tuning_records()
    assert len(records) == 3
    for record in records:
        sch = tvm_cgra.create_schedule(func)
        record.trace.apply_to_schedule(sch, remove_postproc=False)
        (product,) = tvm_cgra.compile(func, schedule=sch).report.products
        assert product.placement == "cgra"
        assert product.reason != "tile by tile"
