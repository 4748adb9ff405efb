"""Schedule primitives for an ordinary `tvm.s_tir.Schedule`, and the recipes made of them."""

from tvm_cgra.schedules.beta import accumulate_from_beta
from tvm_cgra.schedules.blocking import block_rows, block_tile
from tvm_cgra.schedules.decisions import apply_decisions
from tvm_cgra.schedules.offload import stream_elementwise, stream_product, tensorize_tile
from tvm_cgra.target.plan import Plan

__all__ = [
    "Plan",
    "accumulate_from_beta",
    "apply_decisions",
    "block_rows",
    "block_tile",
    "stream_elementwise",
    "stream_product",
    "tensorize_tile",
]
