"""Compile the matrix products in MLIR and TensorIR for the STRELA CGRA."""
