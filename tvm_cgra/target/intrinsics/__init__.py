"""Registered `TensorIntrin`s for the rows of the legality tables."""

from tvm_cgra.target.intrinsics.factory import TILE_ANNOTATION, Form, intrinsic_name

__all__ = ["TILE_ANNOTATION", "Form", "intrinsic_name"]
