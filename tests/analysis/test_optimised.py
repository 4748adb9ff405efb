"""Products as optimisers leave them, from MLIR to the simulated fabric, against upstream's run."""

# ruff: noqa: E501

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.upstream import needs_upstream, run_upstream

import tvm_cgra
from tvm_cgra import host
from tvm_cgra.analysis import isolate_products
from tvm_cgra.import_mlir import import_text

SHAPES = {"A": "6x7", "B": "7x5", "C": "6x5", "D": "5x5", "P": "3x2x7", "R": "7x6"}
ROWS = "affine.for %i = 0 to 6 { affine.for %j = 0 to 5 {"
AB = "%a = load A[%i, %k] %b = load B[%k, %j] %p = mul %a, %b"


def kernel(body):
    """A function of `body`, in which loads, stores and i32 arithmetic need no types."""
    types = {name: f"memref<{shape}xi32>" for name, shape in SHAPES.items()} | {"T": "memref<i32>"}
    body = re.sub(r"(load|store %\w+,) (\w)(\[.*?\])", lambda m: f"affine.{m[1]} %{m[2]}{m[3]} : {types[m[2]]}\n", body)  # fmt: skip
    body = re.sub(r"= (add|mul|maxs) (%\w+, %\w+)", r"= arith.\1i \2 : i32\n", body)
    arguments = ", ".join(f"%{name}: {types[name]}" for name in SHAPES)
    return f"""func.func @f({arguments}, %alpha: i32) {{
      %z = arith.constant 0 : i32
      %o = arith.constant 0 : index
      %T = memref.alloca() : memref<i32>
      {body}
      return }}"""


def term(name, k, j="%j"):
    return (
        f"%a{name} = load A[%i, {k}] %b{name} = load B[{k}, {j}] %p{name} = mul %a{name}, %b{name} "
    )


def unrolled(count):
    """`%s{count}`, the sum of the first terms."""
    return "%s0 = arith.constant 0 : i32 " + "".join(
        f"{term(k, k)} %s{k + 1} = add %s{k}, %p{k} " for k in range(count)
    )


def at_step(k, body):
    return f"affine.if affine_set<(k) : (k == {k})>(%k) {{ {body} }}"


def carried(steps, start, extra=""):
    return f"""%r = affine.for %k = 0 to {steps} iter_args(%t = {start}) -> i32 {{
      {AB} %s = add %t, %p {extra} affine.yield %s : i32 }}"""


def matmul(a):
    return (
        f"linalg.matmul ins({a}, %B : memref<6x7xi32>, memref<7x5xi32>) outs(%C : memref<6x5xi32>)"
    )


def masked_rows(mask_of_b):
    return f"""affine.for %i = 0 to 6 {{ affine.for %k = 0 to 7 {{ affine.for %j = 0 to 5 step 4 {{
      %left = affine.apply affine_map<(j) -> (5 - j)>(%j)
      %fewer = affine.apply affine_map<(j) -> (3 - j)>(%j)
      %m = vector.create_mask %left : vector<4xi1>
      %less = vector.create_mask %fewer : vector<4xi1>
      %x = load A[%i, %k]
      %a = vector.broadcast %x : i32 to vector<4xi32>
      %b = vector.transfer_read %B[%k, %j], %alpha, {mask_of_b} {{in_bounds = [true]}} : memref<7x5xi32>, vector<4xi32>
      %c = vector.transfer_read %C[%i, %j], %z, %m {{in_bounds = [true]}} : memref<6x5xi32>, vector<4xi32>
      %p = arith.muli %a, %b : vector<4xi32>
      %s = arith.addi %c, %p : vector<4xi32>
      vector.transfer_write %s, %C[%i, %j], %m {{in_bounds = [true]}} : vector<4xi32>, memref<6x5xi32> }} }} }}"""


WHOLE = [(6, 5, 7)]
PRODUCTS = {
    "forwarded stores": (
        f"""{ROWS} affine.for %k = 0 to 6 step 2 {{ %c = load C[%i, %j]
        {term(0, "%k")} %s = add %c, %p0 store %s, C[%i, %j]
        {term(1, "%k + 1")} %t = add %s, %p1 store %t, C[%i, %j] }} }} }}""",
        [(6, 5, 6)],
    ),
    "stored in every step": (
        f"{ROWS} %c = load C[%i, %j] {carried(7, '%c', 'store %s, C[%i, %j]')} }} }}",
        WHOLE,
    ),
    "perfected": (
        f"""{ROWS} affine.for %k = 0 to 7 {{ {at_step(0, "store %z, T[]")}
        {AB} %t = load T[] %s = add %t, %p store %s, T[]
        {at_step(6, "%y = maxs %s, %z store %y, C[%i, %j]")} }} }} }}""",
        WHOLE,
    ),
    "first term stored": (
        f"""{ROWS} {term(0, 0)} store %p0, C[%i, %j] affine.for %k = 1 to 7 {{
        {AB} %c = load C[%i, %j] %s = add %c, %p store %s, C[%i, %j] }} }} }}""",
        WHOLE,
    ),
    "last term in a ReLU": (
        f"{ROWS} {carried(6, '%z')} {term(6, 6)} %u = add %r, %p6 %y = maxs %u, %z store %y, C[%i, %j] }} }}",
        WHOLE,
    ),
    "unrolled in a ReLU": (f"{ROWS} {unrolled(7)} %y = maxs %s7, %z store %y, C[%i, %j] }} }}", WHOLE),
    "unrolled and scaled": (
        f"{ROWS} {unrolled(7)} %y = mul %s7, %alpha %c = load C[%i, %j] %u = add %y, %c store %u, C[%i, %j] }} }}",
        WHOLE,
    ),
    "columns and depth unrolled": (
        "affine.for %i = 0 to 6 {"
        + "".join(
            f"{term(n, n // 3, n % 3)} %c{n} = load C[%i, {n % 3}] %s{n} = add %c{n}, %p{n} store %s{n}, C[%i, {n % 3}]"
            for n in range(12)
        )
        + "}",
        [(6, 3, 4)],
    ),
    "operand recomputed by fusion": (
        f"""affine.for %i = 0 to 6 {{ affine.for %n = 0 to 4 {{ affine.for %j = 0 to 5 {{ {carried(7, "%z")}
        %d = load D[%j, %n] %q = mul %r, %d %c = load C[%i, %n] %u = add %c, %q store %u, C[%i, %n] }} }} }}""",
        [(6, 5, 7), (6, 4, 5)],
    ),
    "coalesced loops": (
        """affine.for %x = 0 to 30 { affine.for %k = 0 to 7 {
        %a = load A[%x floordiv 5, %k] %b = load B[%k, %x mod 5] %p = mul %a, %b
        %c = load C[%x floordiv 5, %x mod 5] %s = add %c, %p store %s, C[%x floordiv 5, %x mod 5] } }""",
        WHOLE,
    ),
    "collapsed argument": (
        "%v = memref.collapse_shape %P [[0, 1], [2]] : memref<3x2x7xi32> into memref<6x7xi32>\n" + matmul("%v"),
        WHOLE,
    ),
    "reinterpreted argument": (
        "%v = memref.reinterpret_cast %R to offset: [0], sizes: [6, 7], strides: [7, 1] : memref<7x6xi32> to memref<6x7xi32>\n"
        + matmul("%v"),
        WHOLE,
    ),
    "operand of equal elements": (
        """%t = arith.constant dense<3> : tensor<6x7xi32>
        %v = bufferization.to_buffer %t read_only : tensor<6x7xi32> to memref<6x7xi32>\n""" + matmul("%v"),
        WHOLE,
    ),
    "vector reduction": (
        f"""{ROWS} %a = vector.load %A[%i, %o] : memref<6x7xi32>, vector<7xi32>
        %b = vector.load %A[%j, %o] : memref<6x7xi32>, vector<7xi32>
        %p = arith.muli %a, %b : vector<7xi32>
        %s = vector.reduction <add>, %p : vector<7xi32> into i32 store %s, C[%i, %j] }} }}""",
        WHOLE,
    ),
    "masked rows": (masked_rows("%m"), WHOLE),
    "padding that is used": (masked_rows("%less"), None),
    "masked contraction": (
        """%a = vector.transfer_read %A[%o, %o], %z : memref<6x7xi32>, vector<6x7xi32>
        %b = vector.transfer_read %B[%o, %o], %z : memref<7x5xi32>, vector<7x5xi32>
        %c = vector.transfer_read %C[%o, %o], %z : memref<6x5xi32>, vector<6x5xi32>
        %m = vector.constant_mask [4, 3, 5] : vector<6x5x7xi1>
        %w = vector.constant_mask [5, 2] : vector<6x5xi1>
        %r = vector.mask %m { vector.contract {iterator_types = ["parallel", "parallel", "reduction"],
          indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>]}
          %a, %b, %c : vector<6x7xi32>, vector<7x5xi32> into vector<6x5xi32> } : vector<6x5x7xi1> -> vector<6x5xi32>
        vector.mask %w { vector.transfer_write %r, %C[%o, %o] : vector<6x5xi32>, memref<6x5xi32> } : vector<6x5xi1>""",
        [(4, 3, 5)],
    ),
}  # fmt: skip


@needs_upstream
@pytest.mark.parametrize("name", PRODUCTS)
def test_found_whole_and_run_exactly(name):
    body, shapes = PRODUCTS[name]
    text = kernel(body)
    func = import_text(text)
    compiled = tvm_cgra.compile(func, require_offload=shapes is not None)
    assert shapes in (None, [(x.m, x.n, x.k) for x in compiled.report.products])
    inputs = host.sample_inputs(func)[0]
    outputs = compiled.run(inputs).outputs
    for key, words in run_upstream(text, "f", inputs).items():
        np.testing.assert_array_equal(outputs[key].ravel(), words.astype(np.int32), key)


def test_packed_operands():
    flat, tiles = "tensor<4x6xi32>", "tensor<2x2x2x3xi32>"
    func = import_text(f"""func.func @f(%a: {flat}) -> {tiles} {{
      %e = tensor.empty() : {tiles}
      %p = linalg.pack %a inner_dims_pos = [0, 1] inner_tiles = [2, 3] into %e : {flat} -> {tiles}
      return %p : {tiles} }}""")
    a = np.arange(24, dtype=np.int32).reshape(4, 6)
    packed = host.run(func, {"arg0": a})["result0"]
    np.testing.assert_array_equal(packed, a.reshape(2, 2, 2, 3).swapaxes(1, 2))


def test_a_bias_joins_a_sum_of_16_bit_floats_last():
    a, c = "memref<2x300xbf16>", "memref<2x2xbf16>"
    func = import_text(f"""func.func @f(%a: {a}, %b: memref<300x2xbf16>, %c: {c}) {{
      %z = arith.constant 0.0 : bf16
      %t = memref.alloc() : {c}
      linalg.fill ins(%z : bf16) outs(%t : {c})
      linalg.matmul ins(%a, %b : {a}, memref<300x2xbf16>) outs(%t : {c})
      linalg.add ins(%t, %c : {c}, {c}) outs(%c : {c})
      return }}""")
    inputs = {"arg0": np.ones((2, 300)), "arg1": np.ones((300, 2)), "arg2": np.full((2, 2), 256.0)}
    inputs = {key: array.astype(bfloat16) for key, array in inputs.items()}
    isolation = isolate_products(func)
    assert len(isolation.products) == 1
    assert (host.run(isolation.func, inputs)["arg2"] == 512).all()
