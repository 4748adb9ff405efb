"""Operands whose strides no register can hold, or that are each other."""

import numpy as np
import pytest

import tvm_cgra

STRIDED = """
func.func @f(%A: memref<?xi32>, %B: memref<?xi32>, %C: memref<?x?xi32>, %m: index, %n: index,
             %l: index, %a0: index, %ai: index, %ak: index, %b0: index, %bk: index, %bj: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %m step %c1 {
    scf.for %j = %c0 to %n step %c1 {
      scf.for %k = %c0 to %l step %c1 {
        %p = affine.apply affine_map<(i, k)[o, s, t] -> (o + i * s + k * t)>(%i, %k)[%a0, %ai, %ak]
        %q = affine.apply affine_map<(k, j)[o, s, t] -> (o + k * s + j * t)>(%k, %j)[%b0, %bk, %bj]
        %a = memref.load %A[%p] : memref<?xi32>
        %b = memref.load %B[%q] : memref<?xi32>
        %c = memref.load %C[%i, %j] : memref<?x?xi32>
        %ab = arith.muli %a, %b : i32
        %sum = arith.addi %c, %ab : i32
        memref.store %sum, %C[%i, %j] : memref<?x?xi32>
      }
    }
  }
  return
}"""

OWN_TRANSPOSE = """
func.func @f(%A: memref<{m}x40xi32>, %C: memref<{m}x{m}xi32>) {{
  linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>,
                                 affine_map<(i, j, k) -> (i, j)>]
    ins(%A, %A : memref<{m}x40xi32>, memref<{m}x40xi32>) outs(%C : memref<{m}x{m}xi32>)
  return
}}"""

SCHEDULES = pytest.mark.parametrize("schedule", ["auto", "rows3", "tile4x4"])


def compiled(text, schedule):
    return tvm_cgra.compile(tvm_cgra.import_text(text), schedule=schedule, require_offload=True)


def words(*shape):
    return np.random.default_rng(0).integers(-(2**31), 2**31, shape, np.int32)


@SCHEDULES
def test_run_time_strides_may_be_zero_negative_or_huge(schedule):
    kernel = compiled(STRIDED, schedule)
    memory, (m, n, k), start = words(140_000), (5, 6, 4), 70_000
    rows, columns, depths = np.arange(m)[:, None], np.arange(n), np.arange(k)
    for ai, ak, bk, bj in [(4, 1, 6, 1), (0, 0, 0, 1), (-9, -1, 1, -7), (1, 17_000, 16_383, 0)]:
        a = memory[start + rows * ai + depths * ak]
        b = memory[start + depths[:, None] * bk + columns * bj]
        c = words(m, n)
        expected = c + a @ b
        kernel(memory, memory, c, m, n, k, start, ai, ak, start, bk, bj)
        np.testing.assert_array_equal(c, expected)


@SCHEDULES
@pytest.mark.parametrize("m", [1, 2, 3, 19])
def test_a_matrix_times_its_own_transpose(schedule, m):
    a, c = words(m, 40), words(m, m)
    expected = c + a @ a.T
    compiled(OWN_TRANSPOSE.format(m=m), schedule)(a, c)
    np.testing.assert_array_equal(c, expected)
