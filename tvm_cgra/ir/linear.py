"""Subscripts as linear functions of loop variables. Nothing here may be given data expressions."""

from __future__ import annotations

from functools import lru_cache

from tvm import ir, tirx
from tvm.sym import Analyzer

from tvm_cgra.ir.build import Index, index
from tvm_cgra.ir.visit import constant_of, uses

_ANALYZER = Analyzer()


def simplify(expr: Index) -> ir.Expr:
    return index(expr) if constant_of(expr) is not None else _ANALYZER.simplify(expr)


def provably_equal(left: Index, right: Index) -> bool:
    return constant_of(simplify(left - right)) == 0


def offset_of(access: ir.TensorLoad | tirx.BufferStore) -> ir.Expr:
    """How many elements lie between a buffer's first element and the one accessed."""
    layout = (access.buffer if isinstance(access, tirx.BufferStore) else access.source).ty
    offset = index(0)
    for axis, subscript in enumerate(access.indices):
        if layout.strides:
            offset = offset + subscript * _narrow(layout.strides[axis])
        else:
            offset = offset * _narrow(layout.shape[axis]) + subscript
    return offset


def coefficient(expr: ir.Expr, var: tirx.Var) -> ir.Expr | None:
    """How much `expr` grows when `var` grows by one, or None if that depends on `var`."""
    slope = _slope(expr, var)
    return None if slope is None else simplify(slope)


@lru_cache(maxsize=256)  # The planner asks again for each of its plans.
def stride_of(access: ir.TensorLoad | tirx.BufferStore, var: tirx.Var) -> ir.Expr | None:
    """The elements that an access moves by at each step of `var`."""
    return coefficient(offset_of(access), var)


def divide(numerator: Index, denominator: Index) -> ir.Expr:
    """The quotient of a non-negative by a positive number, without a correction for signs."""
    return tirx.truncdiv(index(numerator), index(denominator))


def divide_up(numerator: Index, denominator: Index) -> ir.Expr:
    return divide(simplify(numerator + denominator - 1), denominator)


def smallest(*values: Index) -> ir.Expr:
    result = index(values[0])
    for value in values[1:]:
        result = tirx.min(result, index(value))
    return simplify(result)


def largest(left: Index, right: Index) -> ir.Expr:
    return simplify(tirx.max(index(left), index(right)))


def _narrow(size: ir.Expr) -> ir.Expr:
    return size.astype("int32")


def _slope(expr: ir.Expr, var: tirx.Var) -> ir.Expr | None:
    if expr.same_as(var):
        return index(1)
    if not uses(expr, [var]):
        return index(0)
    if not isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul):
        return None
    left, right = _slope(expr.a, var), _slope(expr.b, var)
    if left is None or right is None:
        return None
    if isinstance(expr, tirx.Add):
        return left + right
    if isinstance(expr, tirx.Sub):
        return left - right
    if not uses(expr.a, [var]):
        return expr.a * right
    return None if uses(expr.b, [var]) else left * expr.b
