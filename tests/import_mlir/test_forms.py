"""Tensors, constants and the rarer loops, and the shape of the TensorIR that comes out."""

import numpy as np
import pytest
from support.upstream import assert_matches_upstream, needs_upstream

from tvm_cgra import host
from tvm_cgra.import_mlir import import_text

T, M = "tensor<4x4xi32>", "memref<4x4xi32>"
CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(5))
KERNELS = {
    "tensor arguments": f"""(%a: {T}, %b: {T}) -> ({T}, {T}) {{
      %p = linalg.matmul ins(%a, %b : {T}, {T}) outs(%a : {T}) -> {T}
      %s = arith.addi %p, %a : {T}
      return %s, %p : {T}, {T}""",
    "tensor slices": f"""(%a: {T}, %x: i32) -> tensor<5x6xi32> {{ {CONSTANTS}
      %r = scf.for %i = %c1 to %c4 step %c1 iter_args(%t = %a) -> {T} {{
        %s = tensor.extract_slice %t[0, %i] [4, 1] [1, 1] : {T} to tensor<4xi32>
        %u = tensor.insert_slice %s into %t[%i, 0] [1, 4] [1, 1] : tensor<4xi32> into {T}
        scf.yield %u : {T}
      }}
      %p = tensor.pad %r low[1, 0] high[0, 2] {{
        ^bb0(%i: index, %j: index): tensor.yield %x : i32
      }} : {T} to tensor<5x6xi32>
      return %p : tensor<5x6xi32>""",
    "tensor loop": f"""(%a: {T}, %b: {T}) -> {T} {{ {CONSTANTS}
      %zero = arith.constant dense<0> : {T}
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %a) -> {T} {{
        %p = linalg.matmul ins(%t, %b : {T}, {T}) outs(%zero : {T}) -> {T}
        scf.yield %p : {T}
      }}
      return %r : {T}""",
    "tensors swapped": f"""(%a: {T}, %b: {T}) -> ({T}, {T}, {T}) {{ {CONSTANTS}
      %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%s = %a, %t = %b) -> ({T}, {T}) {{
        %p = linalg.matmul ins(%t, %b : {T}, {T}) outs(%s : {T}) -> {T}
        scf.yield %t, %p : {T}, {T}
      }}
      return %r#0, %r#1, %a : {T}, {T}, {T}""",
    "tensor branch": f"""(%a: {T}, %b: {T}, %c: i1) -> {T} {{
      %r = scf.if %c -> {T} {{
        %s = arith.addi %a, %b : {T}
        scf.yield %s : {T}
      }} else {{ scf.yield %b : {T} }}
      return %r : {T}""",
    "run-time result": """(%a: memref<?x3xi32>) -> memref<?x3xi32> {
      %c0 = arith.constant 0 : index
      %n = memref.dim %a, %c0 : memref<?x3xi32>
      %r = memref.alloc(%n) : memref<?x3xi32>
      memref.copy %a, %r : memref<?x3xi32> to memref<?x3xi32>
      return %r : memref<?x3xi32>""",
    "parallel": f"""(%a: {M}, %x: i32) -> (i32, i32) {{ {CONSTANTS}
      %m = affine.parallel (%i, %j) = (0, 1) to (4, 4) step (1, 2) reduce ("muli") -> i32 {{
        %v = affine.load %a[%i, %j] : {M}
        affine.yield %v : i32
      }}
      %s = scf.parallel (%i, %j) = (%c0, %c1) to (%c4, %c4) step (%c2, %c1) init (%x) -> i32 {{
        %v = memref.load %a[%i, %j] : {M}
        scf.reduce(%v : i32) {{ ^bb0(%l: i32, %r: i32):
          %t = arith.addi %l, %r : i32
          scf.reduce.return %t : i32 }}
      }}
      return %m, %s : i32, i32""",
    "while": f"""(%a: {M}, %x: i32) -> (index, i32) {{ {CONSTANTS}
      %r:2 = scf.while (%i = %c1, %s = %x) : (index, i32) -> (index, i32) {{
        %more = arith.cmpi slt, %i, %c4 : index
        scf.condition(%more) %i, %s : index, i32
      }} do {{ ^bb0(%i: index, %s: i32):
        %v = memref.load %a[%i, %i] : {M}
        %t = arith.muli %s, %v : i32
        %next = arith.addi %i, %c2 : index
        scf.yield %next, %t : index, i32
      }}
      return %r#0, %r#1 : index, i32""",
    "wide index": """(%x: i32) -> index {
      %n = arith.index_cast %x : i32 to index
      %r = affine.apply affine_map<()[n] -> ((n * 100003) floordiv 7)>()[%n]
      return %r : index""",
}


@needs_upstream
@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name):
    assert_matches_upstream(f"func.func @f{KERNELS[name]} }}")


@pytest.mark.parametrize(
    ("kind", "value"),
    [(kind, "dense<[1, -2, 7]>") for kind in ("i4", "i13", "i64")]
    + [(kind, "dense<[1.0, -2.0, 7.0]>") for kind in ("bf16", "f16")]
    + [("i8", "dense_resource<blob>")],
)
def test_constants(kind, value):
    func = import_text(f"""func.func @f() -> tensor<3x{kind}> {{
      %c = arith.constant {value} : tensor<3x{kind}>
      return %c : tensor<3x{kind}>
    }}
    {{-# dialect_resources: {{ builtin: {{ blob: "0x0100000001FE07" }} }} #-}}""")
    assert host.run(func, {})["result0"].astype(np.float64).tolist() == [1, -2, 7]


def test_accumulators_nest_in_place_and_unread_allocations_go():
    script = import_text(f"""func.func @f(%A: {M}, %x: i32) -> i32 {{
      %unread = memref.alloc() : {M}
      %r = affine.for %i = 0 to 4 iter_args(%sum = %x) -> i32 {{
        %s = affine.for %j = 0 to 4 iter_args(%inner = %sum) -> i32 {{
          %v = affine.load %A[(%i * 4 + %j) floordiv 4, (%i * 4 + %j) mod 4] : {M} loc("a.c":9:9)
          affine.store %v, %unread[%i, %j] : {M}
          %t = arith.addi %inner, %v : i32
          affine.yield %t : i32
        }}
        affine.yield %s : i32
      }}
      return %r : i32
    }}""").script()
    assert "sum[()] = sum[()] + A[i, j]" in script
    assert "unread" not in script and "inner" not in script
