"""Registered `TensorIntrin`s for the rows of the legality tables."""

from tvm_cgra.target.intrinsics.factory import Form, intrinsic_name

__all__ = ["Form", "intrinsic_name"]
