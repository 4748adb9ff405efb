"""Taking stored values apart into sums of products, and putting them together again."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from tvm import DataType, ir, tirx

from tvm_cgra.analysis.effects import same_element
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, rewrite, same, uses


@dataclass(frozen=True, eq=False)
class Term:
    """A product in a sum."""

    factors: tuple[ir.Expr, ...]
    negative: bool = False

    def times(self, other: Term) -> Term:
        return Term(self.factors + other.factors, self.negative != other.negative)

    def is_element(self, element: ir.TensorLoad | tirx.BufferStore) -> bool:
        """Whether the term is that element and no more."""
        if self.negative or len(self.factors) != 1:
            return False
        return isinstance(self.factors[0], ir.TensorLoad) and same_element(self.factors[0], element)

    def expr(self, dtype: str) -> ir.Expr:
        sign = [_number(-1, dtype)] if self.negative else []
        return reduce(tirx.Mul, [*sign, *self.factors] or [_number(1, dtype)])


ONE = Term(())


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def is_zero(expr: ir.Expr) -> bool:
    return isinstance(expr, tirx.IntImm | tirx.FloatImm) and expr.value == 0


def _number(value: int, dtype: str) -> ir.Expr:
    if not is_integer(dtype):
        return tirx.FloatImm(dtype, float(value))
    if value < 0 and dtype.startswith("u"):
        return tirx.Cast(dtype, tirx.IntImm("int32", value))
    return tirx.IntImm(dtype, value)


def terms_of(expr: ir.Expr) -> list[Term]:
    """The terms of a sum. Those that are exactly zero are left out; a float `x * 0.0` is not."""
    expr = _through_cast(expr)
    match expr:
        case tirx.Add():
            return terms_of(expr.a) + terms_of(expr.b)
        case tirx.Sub():
            return terms_of(expr.a) + [Term(t.factors, not t.negative) for t in terms_of(expr.b)]
        case tirx.Mul():
            term = _as_term(expr.a).times(_as_term(expr.b))
            return [] if any(constant_of(factor) == 0 for factor in term.factors) else [term]
        case ir.Call() if getattr(expr.op, "name", "").endswith(".fma"):
            return terms_of(tirx.Add(tirx.Mul(expr.args[0], expr.args[1]), expr.args[2]))
    return [] if is_zero(expr) else [Term((expr,))]


def _as_term(expr: ir.Expr) -> Term:
    terms = terms_of(expr)
    if len(terms) == 1:
        return terms[0]
    return Term((expr if terms else _number(0, dtype_of(expr)),))


def sum_of(terms: Iterable[Term], dtype: str) -> ir.Expr:
    total = None
    for term in terms:
        if total is None:
            total = term.expr(dtype)
        else:
            total = (tirx.Sub if term.negative else tirx.Add)(total, Term(term.factors).expr(dtype))
    return _number(0, dtype) if total is None else total


def added_by(store: tirx.BufferStore) -> list[Term] | None:
    """The terms that `store` adds to its element, if adding is what it does."""
    terms = terms_of(store.value)
    added = [term for term in terms if not term.is_element(store)]
    return added if len(added) == len(terms) - 1 and dtype_of(store.value) != "bool" else None


def replaced(root: ir.Expr, old: ir.Expr, new: ir.Expr) -> ir.Expr:
    return rewrite(root, type(old), lambda node: new if same(node, old) else node)


def inner_sums(value: ir.Expr) -> list[ir.Expr]:
    """The sums that `value` is a function of, such as the one in a ReLU, outermost first."""
    if find_all(value, ir.Call):  # It may guard the loads of a sum.
        return []
    sums = find_all(value, (tirx.Add, tirx.Sub))
    return [x for x in sums if not x.same_as(value) and find_all(x, ir.TensorLoad)]


def linear_in(expr: ir.Expr, element: ir.TensorLoad) -> tuple[Term, list[Term]] | None:
    """`scale` and `rest` of `expr = scale * element + rest`, where neither reads that buffer.

    Floats do not distribute, so they take no scale but a sign. A long sum of 16-bit floats
    depends too much on its order to take a `rest`.
    """
    terms = terms_of(expr)
    holding = [term for term in terms if uses(term.factors, [element.source])]
    if len(holding) != 1 or dtype_of(expr) == "bool":
        return None
    factors = holding[0].factors
    others = tuple(factor for factor in factors if not Term((factor,)).is_element(element))
    if len(others) != len(factors) - 1 or uses(others, [element.source]):
        return None
    if not is_integer(dtype_of(expr)) and (others or (len(terms) > 1 and _bits(expr) <= 16)):
        return None
    return Term(others, holding[0].negative), [term for term in terms if term is not holding[0]]


def _through_cast(expr: ir.Expr) -> ir.Expr:
    """An integer cast moved below the arithmetic it applies to, where that is exact.

    C promotes narrow operands and truncates the sum, and multiplies in the narrowest safe type.
    """
    if not isinstance(expr, tirx.Cast):
        return expr
    inner, dtype = expr.value, dtype_of(expr)
    if not is_integer(dtype) or not is_integer(dtype_of(inner)):
        return expr
    if dtype == dtype_of(inner):
        return _through_cast(inner)
    if _bits(expr) <= _bits(inner):
        if isinstance(inner, tirx.Add | tirx.Sub | tirx.Mul):
            return type(inner)(tirx.Cast(dtype, inner.a), tirx.Cast(dtype, inner.b))
        if isinstance(inner, tirx.Cast) and is_integer(dtype_of(inner.value)):
            return _through_cast(tirx.Cast(dtype, inner.value))
    elif isinstance(inner, tirx.Mul):
        corners = [a * b for a in _range(inner.a) for b in _range(inner.b)]
        low, high = _range(inner)
        if low <= min(corners) and max(corners) <= high:
            return tirx.Mul(tirx.Cast(dtype, inner.a), tirx.Cast(dtype, inner.b))
    return expr


def _bits(expr: ir.Expr) -> int:
    return int(DataType(dtype_of(expr)).bits)


def _range(expr: ir.Expr) -> tuple[int, int]:
    """The least and greatest value of an integer expression, going by its types."""
    count = 2 ** _bits(expr)
    low = 0 if dtype_of(expr).startswith("u") else -count // 2
    if isinstance(expr, tirx.Cast) and is_integer(dtype_of(expr.value)):
        inner = _range(expr.value)
        if low <= inner[0] and inner[1] < low + count:
            return inner
    return low, low + count - 1
