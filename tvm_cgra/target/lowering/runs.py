"""The order of the elements in a packed row. Any will do, since both operands have the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.ir.build import Index, index
from tvm_cgra.ir.linear import divide, divide_up, largest, simplify, smallest, stride_of
from tvm_cgra.target.lowering import lanes
from tvm_cgra.target.lowering.streams import element_of, load_of
from tvm_cgra.target.plan import Plan

_NIBBLES_PER_WORD = 8
_MOST_UNUSED_FIELDS = 13
"""In a row of triples, where up to 23 elements after the last whole group go in pairs."""


@dataclass(frozen=True, eq=False)
class Run:
    """`parts` times `count` words. Word `t` of a part holds `starts + part + t * step`.

    A step of 0 marks a run of at most one word.
    """

    first_word: ir.Expr
    parts: int
    count: ir.Expr
    starts: Sequence[ir.Expr]
    step: int


def parts_of_row(factors: Sequence[ir.Expr], depth: tirx.Var, plan: Plan) -> int:
    """2 where even elements must come before odd ones, for a stream to step by whole bytes."""
    steps = ((stride_of(load_of(factor), depth), element_of(factor).bits) for factor in factors)
    can_reorder = plan.pack_a and plan.pack_b and plan.packer != "host"
    return 2 if can_reorder and not all(lanes.is_whole_bytes(*step) for step in steps) else 1


def runs_of_row(elements: ir.Expr, per_word: int, parts: int = 1) -> list[Run]:
    """The fields of a triple are whole words apart, so that one counter finds all three."""
    zero = index(0)
    if per_word == 1:
        count = divide(elements, parts)
        return [
            Run(zero, parts, count, [zero], parts),
            _last(count * parts, count * parts, elements),
        ]
    groups = divide(elements, 3 * _NIBBLES_PER_WORD) if per_word == 3 else zero
    third = groups * _NIBBLES_PER_WORD
    pairs = divide(elements - third * 3, 2)
    return [
        Run(zero, parts, groups * (_NIBBLES_PER_WORD // parts), [zero, third, third * 2], parts),
        Run(third, 1, pairs, [third * 3, third * 3 + 1], 2),
        _last(third + pairs, third * 3 + pairs * 2, elements),
    ]


def words_of_row(elements: ir.Expr, per_word: int) -> ir.Expr:
    last = runs_of_row(elements, per_word)[-1]
    return simplify(last.first_word + last.count)


def most_words(elements: ir.Expr, per_word: int) -> ir.Expr:
    """The words that hold any row of up to `elements`: a shorter one may have more pairs."""
    if per_word == 3:
        return smallest(divide_up(elements, 2), divide(elements + _MOST_UNUSED_FIELDS, 3))
    return elements if per_word == 1 else divide_up(elements, per_word)


def most_elements(words: Index, per_word: int) -> ir.Expr:
    """The inverse of `most_words`."""
    if per_word == 3:
        return largest(words * 2, words * 3 + 2 - _MOST_UNUSED_FIELDS)
    return index(words * per_word)


def _last(words: ir.Expr, done: ir.Expr, elements: ir.Expr) -> Run:
    """The odd element, if `done` leaves one."""
    return Run(words, 1, elements - done, [elements - 1], 0)
