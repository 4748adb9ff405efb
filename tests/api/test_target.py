"""The target `cgra` and its pipeline, through `tvm.compile`."""

from dataclasses import replace
from pathlib import Path

import pytest
import tvm
from support.te_products import check_matmul, matmul
from tvm.target import Target

import tvm_cgra
from tvm_cgra import CgraError, schedules
from tvm_cgra.fabric import device as device_module
from tvm_cgra.target.registration import device_of


def build(mod, target="cgra"):
    return tvm.compile(mod, target=target, tir_pipeline="cgra").mod


def by_rows(func):
    sch = tvm_cgra.create_schedule(func)
    schedules.accumulate_from_beta(sch, "product0")
    schedules.tensorize_tile(sch, schedules.block_rows(sch, "product0"))
    return sch


def test_the_tag_describes_strela():
    assert "cgra" in Target("cgra").keys
    assert device_of(Target("cgra")) == tvm_cgra.load_device()


def test_the_module_holds_the_c_and_the_header_of_an_export():
    sch = by_rows(matmul(13).with_attr("global_symbol", "layer"))
    module, files = build(sch.mod), tvm_cgra.compile(sch.mod, schedule=sch).files()
    assert module.inspect_source() == files["layer.c"]
    assert [header.inspect_source() for header in module.imports] == [files["layer.h"]]
    assert "cgra_write" in files["layer.c"]


def test_only_an_unscheduled_function_gets_auto():
    func = matmul().with_attr("global_symbol", "layer")
    assert build(func).inspect_source() == tvm_cgra.compile(func).files()["layer.c"]
    assert "cgra_write" not in build(func.with_attr("tirx.is_scheduled", True)).inspect_source()
    sch = tvm_cgra.create_schedule(func)
    schedules.block_rows(sch, "product0")
    assert "cgra_write" not in build(sch.mod).inspect_source()


def test_each_function_of_a_module_has_its_files():
    private = {name: matmul(2, 2, 2).without_attr("global_symbol") for name in ("one", "two")}
    module = build(tvm.IRModule(private))
    assert [part.get_write_formats() for part in module.imports] == [["h"], ["c"], ["h"]]
    assert "void one(" in module.inspect_source()
    assert "void two(" in module.imports[1].inspect_source()


def test_a_device_file_decides_the_code(tmp_path):
    strela = Path(device_module.__file__).with_name("strela.toml").read_text()
    (tmp_path / "moved.toml").write_text(strela.replace("0x2007_0000", "0x3000_0000"))
    target = tvm_cgra.tvm_target(tmp_path / "moved.toml")
    assert device_of(target) == replace(tvm_cgra.load_device(), register_base=0x3000_0000)
    assert "0x30000000" in build(matmul(), target).inspect_source()
    kernel = tvm_cgra.compile(matmul(), target=target)
    assert kernel.report.checked_against_rtl is False
    check_matmul(kernel)


def test_under_another_host_the_c_is_imported():
    mod = by_rows(matmul()).mod
    module = build(mod, Target("cgra", host="llvm"))
    assert module.imports[0].inspect_source() == build(mod).inspect_source()


@pytest.mark.parametrize("options", [{}, {"tir_pipeline": None}], ids=str)
def test_another_pipeline_is_refused(options):
    with pytest.raises(CgraError, match='pass tir_pipeline="cgra"'):
        tvm.compile(by_rows(matmul()).mod, target="cgra", **options)


def test_another_target_is_refused():
    with pytest.raises(CgraError, match="a target of kind llvm describes no CGRA"):
        build(matmul(), "llvm")
    with pytest.raises(CgraError, match="a target of kind c describes no CGRA"):
        tvm_cgra.compile(matmul(), target=Target("c"))


def test_tvms_llvm_target_is_our_llvm_target():
    kernel = tvm_cgra.compile(matmul(), target=Target("llvm"))
    assert kernel.report.target == "llvm"
    check_matmul(kernel)
