"""The C of whole offloaded kernels, run against the simulator and compiled for the device."""

import numpy as np
import pytest
from support.native import compile_for_rv32, run_natively, run_tool

import tvm_cgra
from tvm_cgra import host
from tvm_cgra.output import write_folder
from tvm_cgra.pipeline import lower
from tvm_cgra.target import cgen

DEVICE = tvm_cgra.load_device()


def gemm(m, n, k, element="i32"):
    a, b, c = f"memref<{m}x{k}x{element}>", f"memref<{k}x{n}x{element}>", f"memref<{m}x{n}xi32>"
    widen = "arith.bitcast" if element == "i32" else "arith.extsi"
    return tvm_cgra.import_text(f"""
        func.func @gemm(%A: {a}, %B: {b}, %C: {c}, %alpha: i32) {{
          linalg.generic {{
            indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                             affine_map<(i, j, k) -> (i, j)>],
            iterator_types = ["parallel", "parallel", "reduction"]
          }} ins(%A, %B : {a}, {b}) outs(%C : {c}) {{
          ^bb0(%a: {element}, %b: {element}, %c: i32):
            %x = {widen} %a : {element} to i32
            %y = {widen} %b : {element} to i32
            %product = arith.muli %x, %y : i32
            %scaled = arith.muli %alpha, %product : i32
            %sum = arith.addi %c, %scaled : i32
            linalg.yield %sum : i32
          }}
          return
        }}""")


def lowered(func, schedule="auto"):
    return lower(func, schedule=schedule, require_offload=True).build.lowered


@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        ((13, 7, 9), "auto"),
        ((13, 7, 9), "rows3"),
        ((13, 7, 9), "tile4x4"),
        (("?", "?", "?"), "auto"),
        ((19, 21, 23, "i16"), "auto"),
        ((19, 21, 23, "i8"), "auto"),
        ((19, 21, 23, "i4"), "auto"),
    ],
)
def test_agrees_with_the_source_when_called_twice(shape, schedule, tmp_path):
    func = gemm(*shape)
    for_device, inputs = lowered(func, schedule), host.sample_inputs(func)[0]
    outputs = run_natively(for_device, DEVICE, inputs, calls=2)
    np.testing.assert_equal(outputs, host.run(func, inputs))

    program = cgen.prepare(for_device, DEVICE)
    main = cgen.self_check(program, inputs, host.Reference(func))
    write_folder(tmp_path, {**cgen.emit(program), "main.c": main})
    kernel, _ = compile_for_rv32(tmp_path)
    assert run_tool("riscv64-unknown-elf-nm", "--undefined-only", kernel) == ""


def test_overlapping_arguments_give_what_the_loops_do():
    func, size, shift = gemm(6, 6, 6), 6, 5
    inputs = host.sample_inputs(func)[0]
    overlaps = {"arg2": ("arg0", 4 * shift)}
    outputs = run_natively(lowered(func), DEVICE, inputs, overlaps=overlaps)

    memory = np.concatenate([inputs["arg0"].ravel(), inputs["arg2"].ravel()[-shift:]])
    a, c = memory[:-shift].reshape(size, size), memory[shift:].reshape(size, size)
    with np.errstate(over="ignore"):
        for i, j, k in np.ndindex(size, size, size):
            c[i, j] += inputs["arg3"] * a[i, k] * inputs["arg1"][k, j]
    np.testing.assert_equal(outputs, {"arg0": a, "arg1": inputs["arg1"], "arg2": c})


def test_only_a_kernel_that_drives_the_fabric_gives_up_instruction_scheduling():
    func = gemm(6, 6, 6)
    on_host, offloaded = (
        cgen.emit(cgen.prepare(f, DEVICE))["gemm.c"] for f in (func, lowered(func))
    )
    assert "no-schedule-insns" in offloaded
    assert "no-schedule-insns" not in on_host
