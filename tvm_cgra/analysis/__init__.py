"""Finding the matrix products in any PrimFunc."""

from tvm_cgra.analysis.blocks import IsolatedMap, IsolatedProduct
from tvm_cgra.analysis.isolation import Isolation, isolate_products
from tvm_cgra.analysis.pieces import Miss

__all__ = ["IsolatedMap", "IsolatedProduct", "Isolation", "Miss", "isolate_products"]
