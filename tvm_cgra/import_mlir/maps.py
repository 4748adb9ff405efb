"""Evaluating affine maps and sets on indices."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.index import ZERO, Index, ceildiv, floordiv, floormod
from tvm_cgra.import_mlir.program import Node

_BINARY: dict[type, Callable[[Index, Index], Index]] = {
    mlir.AffineAddExpr: Index.__add__,
    mlir.AffineMulExpr: Index.__mul__,
    mlir.AffineFloorDivExpr: floordiv,
    mlir.AffineCeilDivExpr: ceildiv,
    mlir.AffineModExpr: floormod,
}
_DEEPEST = 200


def apply_map(b: Builder, attribute: mlir.Attribute, operands: Sequence[Index]) -> list[Index]:
    """The results of an affine map for its dimensions followed by its symbols."""
    affine_map = attribute.value
    if len(operands) != affine_map.n_inputs:
        raise CgraError(f"the map takes {affine_map.n_inputs} operands, not {len(operands)}")

    def evaluate(expr: mlir.AffineExpr, depth: int) -> Index:
        if depth > _DEEPEST:
            raise CgraError(f"an affine expression is nested deeper than the limit of {_DEEPEST}")
        if isinstance(expr, mlir.AffineConstantExpr):
            return Index.of(expr.value)
        if isinstance(expr, mlir.AffineDimExpr):
            return operands[expr.position]
        if isinstance(expr, mlir.AffineSymbolExpr):
            return operands[affine_map.n_dims + expr.position]
        left, right = evaluate(expr.lhs, depth + 1), evaluate(expr.rhs, depth + 1)
        if not isinstance(expr, mlir.AffineAddExpr | mlir.AffineMulExpr) and right.range[1] <= 0:
            raise CgraError(f"an affine divisor must be positive, not {right.range[1]}")
        return b.bounded(_BINARY[type(expr)](left, right))

    return [evaluate(result, 0) for result in affine_map.results]


def apply_set(b: Builder, attribute: mlir.Attribute, operands: Sequence[Index]) -> list[Node]:
    """The conditions that together put `operands` in an integer set."""
    # The bindings hide a set's constraints, but their left sides parse as a map.
    text = str(attribute).replace("affine_set", "affine_map").replace(" : ", " -> ")
    relations = re.findall(r"(>=|==) 0", text)
    sides = mlir.Attribute.parse(re.sub(r" (>=|==) 0", "", text), attribute.context)
    return [
        b.compare("ge" if relation == ">=" else "eq", side, ZERO)
        for relation, side in zip(relations, apply_map(b, sides, operands), strict=True)
    ]
