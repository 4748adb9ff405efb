"""The handlers of MLIR's operations. Importing a module registers those it holds."""

from tvm_cgra.import_mlir.ops import arith, branches, loops, memory, reshape

__all__ = ["arith", "branches", "loops", "memory", "reshape"]
