"""Finding a function's matrix products, and giving each a block of its own."""

from __future__ import annotations

from dataclasses import dataclass, field

from tvm import s_tir, tirx

from tvm_cgra.analysis.blocks import IsolatedMap, IsolatedProduct, Writer
from tvm_cgra.analysis.distribution import cut
from tvm_cgra.analysis.families import Surroundings
from tvm_cgra.analysis.pieces import Miss
from tvm_cgra.analysis.plain import Temporaries, lower_to_plain, obstacle_in
from tvm_cgra.analysis.shapes import join_subscripts, recover_matrices
from tvm_cgra.analysis.temporaries import Rewriter
from tvm_cgra.ir.visit import find_all, location_of


@dataclass(frozen=True, eq=False)
class Isolation:
    func: tirx.PrimFunc
    """Computes what the source does, wherever its parameters do not overlap."""
    products: tuple[IsolatedProduct, ...]
    maps: tuple[IsolatedMap, ...]
    misses: tuple[Miss, ...]
    _held: list[tirx.Stmt] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        # A schedule changes a loop or block in place if it has one owner, even where that owner is
        # shared. A second reference keeps `func` as it is.
        self._held.extend(find_all(self.func.body, (tirx.For, s_tir.SBlock)))


def isolate_products(func: tirx.PrimFunc) -> Isolation:
    """Rewrite `func` so that each product and each elementwise nest is one perfect nest.

    Products are found from subscripts and dependences, however their loops are written.
    Whatever cannot be proved to be one stays as it was, in order.
    """
    obstacle = obstacle_in(func)
    if obstacle is not None:
        reason = "the function jumps out of a loop or views one buffer as another"
        return Isolation(func, (), (), (Miss(location_of(obstacle), reason),))
    temporaries = Temporaries(func)
    live = frozenset(func.params)
    plain = Rewriter(temporaries).forward_outside_loops(lower_to_plain(func, temporaries), live)
    writer = Writer()
    body = writer.write(cut(join_subscripts(plain, live), live, Surroundings(temporaries)))
    used = set(find_all(body, tirx.Var))
    allocated = [buffer for buffer in temporaries.buffers if buffer in used]
    root = s_tir.SBlock([], [], [], "root", body, alloc_buffers=allocated)
    isolated = func.with_body(s_tir.SBlockRealize([], True, root), func.span).with_attr(
        "s_tir", True
    )
    isolated = recover_matrices(isolated, [product.block for product in writer.products])
    misses = {(miss.location or id(miss), miss.reason): miss for miss in writer.misses}
    return Isolation(isolated, tuple(writer.products), tuple(writer.maps), tuple(misses.values()))
