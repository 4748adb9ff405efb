"""How many narrow elements a plan can put in a word, and what that changes in its costs."""

from __future__ import annotations

from dataclasses import replace

from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.graph import Graph, Stream
from tvm_cgra.target.lowering.fields import MOST_PER_WORD, Fields, fit_fields, pes_for_fields
from tvm_cgra.target.lowering.product import Product
from tvm_cgra.target.lowering.streams import element_of
from tvm_cgra.target.plan import Plan


def density_variants(product: Product, plan: Plan, device: Device) -> list[Plan]:
    """`plan` with each number of elements in a word that the types and the PEs allow."""
    if pes_for_fields(plan) > device.pes:
        return [plan]
    elements = element_of(product.a), element_of(product.b)
    counts = [count for count in range(2, MOST_PER_WORD + 1) if fit_fields(*elements, count)]
    # Shared words cost a short sum little and halve a long one, so a sum of unknown length gets
    # them. Single tiles stay on offer, for a fabric that routes nothing else.
    if not counts or product.depth.size is not None or plan.order == "tiles":
        counts.insert(0, 1)
    return [replace(plan, per_word=count) for count in counts]


def term_node(graph: Graph, a: Stream, b: Stream, plan: Plan) -> Stream:
    """What a sum adds at each step, with any constants: they do not change a mapping."""
    term = graph.binary("mul", a, b)
    if plan.per_word == 1:
        return term
    return graph.binary("srl", graph.binary("sub", term, graph.constant(1)), graph.constant(1))


def correction_cycles(product: Product, plan: Plan) -> int:
    """The host's cycles to turn one sum over words into a dot product."""
    if plan.per_word == 1:
        return 0
    fields = Fields.of(product.a, product.b, plan.per_word)
    return max(bool(fields.excess), 2 * (bool(fields.a.centre) + bool(fields.b.centre)))
