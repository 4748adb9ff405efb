"""Choosing how to stream a product, from the plans that fit the RAM, with a cost model."""

from tvm_cgra.planning.costs import elementwise_cycles, host_product_cycles
from tvm_cgra.planning.room import Room
from tvm_cgra.planning.space import Candidate, best_plan, ranked_plans

__all__ = [
    "Candidate",
    "Room",
    "best_plan",
    "elementwise_cycles",
    "host_product_cycles",
    "ranked_plans",
]
