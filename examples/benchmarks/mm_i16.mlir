func.func @mm_i16(%A: memref<64x128xi16>, %B: memref<128x64xi16>, %C: memref<64x64xi32>) {
  affine.for %i = 0 to 64 {
    affine.for %j = 0 to 64 {
      %0 = arith.constant 0 : i32
      affine.store %0, %C[%i, %j] : memref<64x64xi32>
      affine.for %k = 0 to 128 {
        %1 = affine.load %A[%i, %k] : memref<64x128xi16>
        %2 = affine.load %B[%k, %j] : memref<128x64xi16>
        %3 = arith.extsi %1 : i16 to i32
        %4 = arith.extsi %2 : i16 to i32
        %5 = arith.muli %3, %4 : i32
        %6 = affine.load %C[%i, %j] : memref<64x64xi32>
        %7 = arith.addi %6, %5 : i32
        affine.store %7, %C[%i, %j] : memref<64x64xi32>
      }
    }
  }
  return
}
