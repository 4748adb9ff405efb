"""The DMA: its description, its model, and products that it packs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.fabric import RAM, STRELA
from support.native import compile_for_rv32, run_natively
from support.products import Case

import tvm_cgra
from tvm_cgra import planning, schedules
from tvm_cgra.fabric import Device, DeviceFault, Soc, dma
from tvm_cgra.fabric.dma import DmaRegister
from tvm_cgra.schedules import Plan
from tvm_cgra.schedules.recipes import product_to_plan

ON_DMA = Plan(2, 2, "diagonals", pack_a=True, pack_b=True, packer="dma")
WITHOUT_DMA = replace(STRELA, name="plain", dma_base=None)
DESCRIPTION = Path(tvm_cgra.__file__).with_name("fabric") / "strela.toml"


def start(soc, rows, length, **changes):
    """Transpose `length` x `rows` words at the start of interleaved RAM."""
    settings = dma.GATHERING | {
        DmaRegister.SOURCE: RAM,
        DmaRegister.TARGET: RAM + 0x4000,
        DmaRegister.TRANSPOSED: 1,
        DmaRegister.SOURCE_SHORT_STEP: 4,
        DmaRegister.SOURCE_LONG_STEP: 4 * rows,
        DmaRegister.ROWS_BYTES: 4 * rows,
    }
    settings |= {DmaRegister[name]: value for name, value in changes.items()}
    for register, value in (settings | {DmaRegister.ROW_BYTES: 4 * length}).items():
        soc.write(STRELA.dma_base + register, value)


def test_a_transposition_takes_the_measured_time():
    soc, matrix = Soc(STRELA), np.arange(1024).reshape(32, 32)
    soc.words(RAM, 1024)[:] = matrix.ravel()
    start(soc, 32, 32)
    started = soc.cycle
    while not soc.read(STRELA.dma_base + DmaRegister.STATUS) & dma.READY:
        pass
    np.testing.assert_array_equal(soc.words(RAM + 0x4000, 1024), matrix.T.ravel())
    assert (soc.cycle - started) / 1024 == pytest.approx(1.26, abs=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"PAD_LEFT": 4}, "0x4 in its register at offset 0x50"),
        ({"SOURCE_SHORT_STEP": 64}, "0x40 in its register at offset 0x18"),
        ({"ROWS_BYTES": 1 << 16}, "0x10000 in its register at offset 0x10"),
        ({"TARGET": 0x3FFF0}, "the DMA reaches address 0x40000"),
    ],
)
def test_a_wrong_transfer_is_diagnosed(changes, message):
    with pytest.raises(DeviceFault, match=message):
        start(Soc(STRELA), 8, 8, **changes)


def test_padding_on_the_right_outlasts_its_register():
    soc = Soc(STRELA)
    soc.write(STRELA.dma_base + DmaRegister.PAD_RIGHT, 4)
    with pytest.raises(DeviceFault, match="spoils the next transfer"):
        start(soc, 8, 8)


@pytest.mark.parametrize(
    ("register", "message"),
    [(STRELA.dma_base, "wait for its ready bit"), (STRELA.registers.control, "run at once")],
)
def test_a_missing_wait_is_diagnosed(register, message):
    soc = Soc(STRELA)
    start(soc, 8, 8)
    with pytest.raises(DeviceFault, match=message):
        soc.write(register, STRELA.registers.START)


@pytest.mark.parametrize(
    ("case", "plan"),
    [
        (Case("s32", "s32", 7, 9, 21, window=True), ON_DMA),
        (Case("s32", "s32", 8, 2, 5, "a"), replace(ON_DMA, order="cyclic")),
        (Case("s32", "s32", 20, 2, 3), replace(ON_DMA, order="tiles", rows=3, columns=1)),
        (Case("s8", "u16", 5, 7, 67, "b"), replace(ON_DMA, a_words=40, b_words=70)),
        (Case("u8", "s16", 5, 7, 9, alpha=3), replace(ON_DMA, epilogue="fabric")),
        # More rows than ROWS_BYTES can count.
        (Case("s32", "s32", 1, 16500, 1), replace(ON_DMA, order="tiles", columns=1, b_words=20000)),
    ],
    ids=["window", "one column", "uneven tiles", "narrow panels", "scaled", "many rows"],
)
def test_products_are_exact(case, plan):
    kernel = case.compile(plan)
    case.check(kernel)
    assert "CGRA_DMA_ROW_BYTES" in kernel.files()["product.c"]


def test_strides_known_at_run_time_may_pass_the_registers():
    case = Case("s32", "s8", 0, 0, 0, dynamic=True)
    kernel = case.compile(ON_DMA)
    for m, n, k in [(1, 1, 1), (5, 4, 15), (5, 4, 16), (4, 70, 33)]:
        replace(case, m=m, n=n, k=k).check(kernel, addresses={"arg1": 0x3C003})
    case = replace(case, m=2, n=3, k=2)
    inputs = case.inputs()
    wide = np.zeros((2, dma.MOST_LONG_STEP + 2), "i1")
    wide[:, :3] = inputs["arg1"]
    outputs = kernel.build.program.run(inputs | {"arg1": wide}).outputs
    np.testing.assert_array_equal(outputs["arg2"], case.expected(inputs))


def test_the_c_is_exact_whatever_the_registers_held(tmp_path):
    case = Case("s32", "s8", 5, 7, 9)
    kernel, inputs = case.compile(ON_DMA), case.inputs()
    outputs = run_natively(kernel.build.lowered, STRELA, inputs, calls=2)
    np.testing.assert_array_equal(outputs["arg2"], case.expected(inputs))
    kernel.export(tmp_path)
    assert compile_for_rv32(tmp_path)


def test_only_a_device_with_a_dma_uses_one():
    case = Case("s32", "s32", 8, 8, 8)
    func = tvm_cgra.import_text(case.mlir())
    sch = tvm_cgra.create_schedule(func)
    product = product_to_plan(sch, sch.get_sblock("product0"))
    for device, packers in ((STRELA, {"dma"}), (WITHOUT_DMA, set())):
        ranked = planning.ranked_plans(product, planning.Room.beside(func, device))
        assert {candidate.plan.packer for candidate in ranked} == {"fabric", "host"} | packers
    with pytest.raises(tvm_cgra.ScheduleError, match=r"plain has no \[dma\] section"):
        schedules.stream_product(sch, "product0", ON_DMA, device=WITHOUT_DMA)


def test_the_description(tmp_path):
    assert Device.from_json(WITHOUT_DMA.to_json()) == WITHOUT_DMA
    path = tmp_path / "device.toml"
    path.write_text(DESCRIPTION.read_text().replace("0x2003_0000", "0x2007_0040"))
    with pytest.raises(tvm_cgra.CgraError, match=r"dma\.base must be at least 4096 away"):
        tvm_cgra.load_device(path)
