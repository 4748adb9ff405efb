"""The dlight rule, and Relax modules on the simulator."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tvm
from support.te_products import integers
from tvm import relax, tirx
from tvm.s_tir.dlight import ApplyDefaultSchedule

import tvm_cgra
from tvm_cgra import CgraError
from tvm_cgra.ir.visit import same
from tvm_cgra.relax import Model, OffloadMatmul

op = relax.op


def module(body, *tensors):
    parameters = [relax.Var(f"x{n}", relax.TensorType(*ty)) for n, ty in enumerate(tensors)]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(body(*parameters))
        builder.emit_func_output(result)
    return builder.get()


def mixed():
    def body(a, f):
        return relax.Tuple([op.matmul(op.add(op.matmul(a, a), a), a), op.matmul(f, f)])

    return module(body, ((16, 16), "int32"), ((16, 16), "float32"))


def apply(rule, mod, target="cgra"):
    with tvm.target.Target(target):
        return ApplyDefaultSchedule(rule)(relax.transform.LegalizeOps()(mod))


def changed(mod, scheduled):
    legal = relax.transform.LegalizeOps()(mod)
    functions = [(var.name_hint, func) for var, func in legal.functions_items()]
    return [
        func
        for name, func in functions
        if isinstance(func, tirx.PrimFunc) and not same(func, scheduled[name])
    ]


@pytest.fixture(scope="module")
def model():
    return Model(mixed())


@pytest.mark.parametrize("target", ["cgra", "llvm"])
def test_the_rule_takes_integer_products_and_nothing_else(target):
    (taken,) = changed(mixed(), apply(OffloadMatmul(), mixed(), target))
    assert [str(param.ty.dtype) for param in taken.params] == ["int32"] * 3


def test_a_small_product_is_taken_only_when_required():
    tiny = module(op.matmul, ((1, 2), "int32"), ((2, 1), "int32"))
    assert not changed(tiny, apply(OffloadMatmul(), tiny))
    assert changed(tiny, apply(OffloadMatmul(require_offload=True), tiny))


@pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])
def test_a_scheduled_module_runs_on_the_simulator_and_still_on_llvm(schedule):
    source = module(op.matmul, ((13, 16), "int32"), ((16, 18), "int32"))
    mod = apply(OffloadMatmul(schedule), source)
    a, b = integers((13, 16), "int8").astype("int32"), integers((16, 18), "int8").astype("int32")
    run = Model(mod).run(a, b)
    np.testing.assert_array_equal(run.result, a @ b)
    (call,) = run.calls
    assert [product.placement for product in call.products] == ["cgra"]
    assert (call.products[0].reason == "tile by tile") == (schedule != "auto")
    machine = relax.VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu())
    on_llvm = machine["main"](tvm.runtime.tensor(a), tvm.runtime.tensor(b))
    np.testing.assert_array_equal(on_llvm.numpy(), a @ b)


def test_each_call_of_a_shared_function_is_simulated(model):
    a, f = integers((16, 16)), np.eye(16, dtype="float32") * 2
    run = model.run(a, f)
    np.testing.assert_array_equal(run.result[0], (a @ a + a) @ a)
    np.testing.assert_array_equal(run.result[1], f @ f)
    (kernel,) = model.kernels.values()
    assert [call.cycles.launches > 0 for call in run.calls] == [True, True]
    assert run.cycles == 2 * kernel.report.cycles.total


def test_results_come_from_the_simulator(model, monkeypatch):
    (kernel,) = model.kernels.values()
    simulate, sevens = kernel.run, np.full((16, 16), 7, "int32")
    monkeypatch.setattr(kernel, "run", lambda x: replace(simulate(x), outputs={"arg2": sevens}))
    result, _ = model(integers((16, 16)), np.zeros((16, 16), "float32"))
    np.testing.assert_array_equal(result, sevens)


def test_a_failure_of_a_kernel_keeps_its_type(model, monkeypatch):
    def fail(_):
        raise tvm_cgra.VerificationError("arg2 differs")

    monkeypatch.setattr(*model.kernels.values(), "run", fail)
    with pytest.raises(tvm_cgra.VerificationError, match="arg2 differs"):
        model(integers((16, 16)), np.zeros((16, 16), "float32"))


def test_a_fused_narrow_layer_with_a_symbolic_batch():
    def body(x, w, bias):
        return op.nn.relu(op.add(op.matmul(x, w, out_dtype="int32"), bias))

    batch = tirx.Var("batch", "int64")
    mod = module(body, ((batch, 32), "uint8"), ((32, 24), "int8"), ((24,), "int32"))
    fused = Model(relax.get_pipeline("zero")(mod))
    w, bias = integers((32, 24), "int8"), integers(24, "int16").astype("int32")
    for rows in (1, 19):
        x = integers((rows, 32), "uint8")
        run = fused.run(x, w, bias)
        np.testing.assert_array_equal(run.result, np.maximum(x.astype("int32") @ w + bias, 0))
        assert [call.macs for call in run.calls] == [rows * 24 * 32]


def test_batches_on_another_device():
    wide = replace(tvm_cgra.load_device(), name="wide", columns=6, input_ports=6, output_ports=6)
    mod = module(op.matmul, ((2, 12, 16), "int32"), ((2, 16, 12), "int32"))
    a, b = integers((2, 12, 16)), integers((2, 16, 12))
    run = Model(mod, target=tvm_cgra.tvm_target(wide)).run(a, b)
    np.testing.assert_array_equal(run.result, a @ b)
    assert [call.target for call in run.calls] == ["wide"]


def test_wrong_calls_are_refused(model):
    a = integers((16, 16))
    with pytest.raises(CgraError, match="main takes 2 arguments, not 1"):
        model(a)
    with pytest.raises(CgraError, match="float32"):
        model(a, a)
    with pytest.raises(CgraError, match="calling main"):
        model(a[:3], a.astype("float32"))
    with pytest.raises(CgraError, match="no Relax function 'forward'; it has main"):
        model.run(function="forward")
    with pytest.raises(CgraError, match="needs a CGRA"):
        Model(mixed(), target="llvm")
    with pytest.raises(CgraError, match="there is no schedule 'fast'"):
        Model(mixed(), rule=OffloadMatmul("fast"))


def test_the_onnx_example_runs_both_layers_on_the_fabric(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples/quantised_mlp.py"), run_name="__main__"
    )
    printed = capsys.readouterr().out
    assert "16 x 48 x 64 on the cgra" in printed
    assert "16 x 10 x 48 on the cgra" in printed
    assert "in 2 calls; equal to onnx's reference evaluator" in printed
