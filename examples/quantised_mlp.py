"""Run a two-layer quantised ONNX model with its matrix products on the simulated CGRA.

Needs the `onnx` package: python examples/quantised_mlp.py
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import dlight

import tvm_cgra
from tvm_cgra.relax import Model, OffloadMatmul

BATCH, FEATURES, HIDDEN, CLASSES = 16, 64, 48, 10


def build_mlp(rng: np.random.Generator) -> onnx.ModelProto:
    """uint8 activations, int8 weights, and a requantisation with a ReLU between the layers."""
    constants = {
        "x_zero": np.uint8(128),
        "w1": rng.integers(-128, 128, (FEATURES, HIDDEN), np.int8),
        "w1_zero": np.int8(-3),
        "b1": rng.integers(-5000, 5000, HIDDEN, np.int32),
        "h_scale": np.float32(1 / 512),
        "h_zero": np.uint8(7),
        "h_least": np.float32(7),
        "h_most": np.float32(255),
        "w2": rng.integers(-128, 128, (HIDDEN, CLASSES), np.int8),
        "w2_zero": rng.integers(-8, 8, CLASSES, np.int8),
        "b2": rng.integers(-5000, 5000, CLASSES, np.int32),
    }
    node = helper.make_node
    nodes = [
        node("MatMulInteger", ["x", "w1", "x_zero", "w1_zero"], ["product1"]),
        node("Add", ["product1", "b1"], ["layer1"]),
        node("Cast", ["layer1"], ["real"], to=TensorProto.FLOAT),
        node("Mul", ["real", "h_scale"], ["scaled"]),
        node("Round", ["scaled"], ["rounded"]),
        node("Add", ["rounded", "h_least"], ["shifted"]),
        node("Clip", ["shifted", "h_least", "h_most"], ["clipped"]),
        node("Cast", ["clipped"], ["h"], to=TensorProto.UINT8),
        node("MatMulInteger", ["h", "w2", "h_zero", "w2_zero"], ["product2"]),
        node("Add", ["product2", "b2"], ["logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [BATCH, FEATURES])],
        [helper.make_tensor_value_info("logits", TensorProto.INT32, [BATCH, CLASSES])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])


def main() -> None:
    rng = np.random.default_rng(0)
    mlp = build_mlp(rng)
    x = rng.integers(0, 256, (BATCH, FEATURES), np.uint8)

    mod = relax.transform.LegalizeOps()(from_onnx(mlp))
    with tvm_cgra.tvm_target():
        mod = dlight.ApplyDefaultSchedule(OffloadMatmul())(mod)
    run = Model(mod).run(x)

    (expected,) = ReferenceEvaluator(mlp).run(None, {"x": x})
    np.testing.assert_array_equal(run.result, expected, strict=True)
    for call in run.calls:
        for product in call.products:
            print(f"{call.function}: {product.shape} on the {product.placement}, {product.reason}")
    print(f"{run.cycles:,} cycles in {len(run.calls)} calls; equal to onnx's reference evaluator")


if __name__ == "__main__":
    main()
