// The database beside this file was made from it by the first release. Change neither.
func.func @gemm(%alpha: i32, %beta: i32, %C: memref<12x14xi32>, %A: memref<12x16xi32>, %B: memref<16x14xi32>) {
  affine.for %i = 0 to 12 {
    affine.for %j = 0 to 14 {
      %old = affine.load %C[%i, %j] : memref<12x14xi32>
      %scaled = arith.muli %old, %beta : i32
      affine.store %scaled, %C[%i, %j] : memref<12x14xi32>
      affine.for %k = 0 to 16 {
        %a = affine.load %A[%i, %k] : memref<12x16xi32>
        %b = affine.load %B[%k, %j] : memref<16x14xi32>
        %c = affine.load %C[%i, %j] : memref<12x14xi32>
        %ab = arith.muli %a, %b : i32
        %term = arith.muli %alpha, %ab : i32
        %sum = arith.addi %c, %term : i32
        affine.store %sum, %C[%i, %j] : memref<12x14xi32>
      }
    }
  }
  return
}
