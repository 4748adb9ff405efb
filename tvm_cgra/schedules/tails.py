"""Giving the rows and columns that blocking left over their own blocks.

TVM's `loop_partition` needs constant extents, and loses a one-row tail's offset when tensorized.
"""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from tvm_cgra.ir.blocks import point_block, with_body
from tvm_cgra.ir.build import index, sequence
from tvm_cgra.ir.linear import largest, provably_equal, simplify
from tvm_cgra.ir.tiles import conjuncts
from tvm_cgra.ir.visit import constant_of, perfect_nest, rewrite, same, substitute, uses

OWN_TAILS = "cgra.own_tails"
"""The annotation on a block whose cut tiles are to be separated from its whole ones."""


def separate_tails(body: tirx.Stmt) -> tirx.Stmt:
    return rewrite(body, tirx.For, _separate, outer_first=True)


def _separate(outer: tirx.For) -> tirx.Stmt:
    """Whole tiles and then a tail, if `outer` steps over tiles of which the last is cut."""
    loops, realize = perfect_nest(outer.body)
    if not isinstance(realize, s_tir.SBlockRealize) or OWN_TAILS not in realize.block.annotations:
        return outer
    terms = conjuncts(realize.predicate)
    cuts = [(term, inner) for term in terms for inner in loops if _cuts(term, outer, inner, loops)]
    if not cuts:
        return outer
    term, inner = cuts[0]
    others = [other for other in terms if other is not term]
    total, size = largest(term.b, 0), int(inner.extent)
    whole, left = simplify(total // size), constant_of(simplify(total % size))
    # A tail of unknown length keeps its predicate.
    tail = _nest(loops, realize, terms if left is None else others, {inner: left or size - 1})
    tail = _renewed(substitute(tail, {outer.loop_var: whole}), inner.loop_var.name)
    main = with_body(outer, _nest(loops, realize, others, {}), extent=whole)
    return sequence([main, tail] if constant_of(whole) != 0 else [tail])


def _cuts(term: ir.Expr, outer: tirx.For, inner: tirx.For, loops: list[tirx.For]) -> bool:
    """Whether `term` is the predicate that splitting one loop into these two has made."""
    return (
        isinstance(term, tirx.LT)
        and (constant_of(inner.extent) or 0) > 1
        and same(term.a, outer.loop_var * inner.extent + inner.loop_var)
        and not uses(term.b, [loop.loop_var for loop in (outer, *loops)])
        and provably_equal(outer.extent, (term.b + inner.extent - 1) // inner.extent)
    )


def _nest(
    loops: list[tirx.For],
    realize: s_tir.SBlockRealize,
    terms: list[ir.Expr],
    extents: dict[tirx.For, int],
) -> tirx.Stmt:
    nest = s_tir.SBlockRealize(realize.iter_values, tirx.all(True, *terms), realize.block)
    for loop in reversed(loops):
        nest = with_body(loop, nest, extent=index(extents.get(loop, loop.extent)))
    return nest


def _renewed(nest: tirx.Stmt, loop_name: str) -> tirx.Stmt:
    """A copy of a perfect nest with variables and a block name of its own."""
    loops, realize = perfect_nest(nest)

    def rename(old: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        block = old.block
        name = f"{block.name_hint}_tail_{loop_name.partition('_')[0]}"
        block = point_block(name, block.iter_vars, block.body, block.init, block.annotations)
        return s_tir.SBlockRealize(list(map(simplify, old.iter_values)), old.predicate, block)

    defined = [*(loop.loop_var for loop in loops), *(axis.var for axis in realize.block.iter_vars)]
    fresh = {var: tirx.Var(var.name, var.ty) for var in defined}
    return rewrite(substitute(nest, fresh), s_tir.SBlockRealize, rename)
