"""Translating between TensorIR's index arithmetic and isl's integer sets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, TypeAlias

from tvm import ir, tirx

from tvm_cgra.analysis.polynomial import INDEX_TYPES, Atom, Monomial, Polynomial
from tvm_cgra.ir.build import index
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all

_MAX_OPERATIONS = 3_000_000
"""Of isl's, for one nest."""

_COMPARISONS = {
    tirx.EQ: "eq_set",
    tirx.NE: "ne_set",
    tirx.LT: "lt_set",
    tirx.LE: "le_set",
    tirx.GT: "gt_set",
    tirx.GE: "ge_set",
}
_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod)
_OPERATORS = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "min": tirx.Min,
    "max": tirx.Max,
    "div": tirx.FloorDiv,
    "fdiv_q": tirx.FloorDiv,
    "pdiv_q": tirx.FloorDiv,
    "pdiv_r": tirx.FloorMod,
    "zdiv_r": tirx.FloorMod,
    "and_": tirx.And,
    "and_then": tirx.And,
    "or_": tirx.Or,
    "or_else": tirx.Or,
    "eq": tirx.EQ,
    "le": tirx.LE,
    "lt": tirx.LT,
    "ge": tirx.GE,
    "gt": tirx.GT,
}

Set: TypeAlias = Any
Map: TypeAlias = Any
Value: TypeAlias = Any
"""isl's Set, Map and PwAff."""
Loops = Mapping[tirx.Var, int]
"""The dimension that holds each loop variable."""


class NotAffine(Exception):
    """An expression is beyond isl's arithmetic."""


@cache
def isl() -> Any:
    import islpy

    return islpy


def choice_of(expr: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr] | None:
    """The condition and the two values of a select or an if_then_else."""
    if isinstance(expr, tirx.Select):
        return expr.condition, expr.true_value, expr.false_value
    if isinstance(expr, ir.Call) and getattr(expr.op, "name", "").endswith("if_then_else"):
        return expr.args[0], expr.args[1], expr.args[2]
    return None


class Space:
    """Points of `rank` integers, with a parameter for each value that a nest leaves unchanged.

    Past a bound on the work done in one space, operations raise `isl().Error`.
    """

    def __init__(self, rank: int, varying: Iterable[tirx.Var], sizes: Iterable[tirx.Var]) -> None:
        self._context = isl().Context()
        self._context.set_max_operations(_MAX_OPERATIONS)
        self._varying = frozenset(varying)
        self._sizes = self._varying.union(sizes)
        self._tuple = f"[{', '.join(f't{n}' for n in range(rank))}]"
        self._names: dict[Monomial, str] = {}
        self._leaves: dict[str, Value] = {}
        self._varies: dict[Atom, bool] = {}
        self.universe = self.parse_set(f"{{ {self._tuple} }}")
        self.earlier = isl().Map.lex_lt(self.universe.get_space())

    def parse_set(self, text: str) -> Set:
        return isl().Set(text, context=self._context)

    def varies(self, atom: Atom) -> bool:
        if atom not in self._varies:
            self._varies[atom] = not self._varying.isdisjoint(find_all(atom.expr, tirx.Var))
        return self._varies[atom]

    def dimension(self, position: int) -> Value:
        return self._leaf(f"t{position}")

    def number(self, value: int) -> Value:
        return self._leaf(str(value))

    def _leaf(self, text: str) -> Value:
        if text not in self._leaves:
            parameter = text if text.startswith("p") else ""
            source = f"[{parameter}] -> {{ {self._tuple} -> [({text})] }}"
            self._leaves[text] = isl().PwAff(source, context=self._context)
        return self._leaves[text]

    def value(self, polynomial: Polynomial, loops: Loops) -> Value:
        total = self.number(polynomial.terms.get((), 0))
        for monomial, coefficient in polynomial:
            if monomial:
                total = total.add(self._monomial(monomial, loops).mul(self.number(coefficient)))
        return total

    def _monomial(self, monomial: Monomial, loops: Loops) -> Value:
        if len(monomial) == 1:
            try:
                return self._operation(monomial[0].expr, loops)
            except NotAffine:
                pass
        # Parameters are evaluated ahead of the nest, where a division could trap.
        divisions = find_all([atom.expr for atom in monomial], _DIVISIONS)
        if any(map(self.varies, monomial)) or any(not constant_of(x.b) for x in divisions):
            raise NotAffine
        return self._leaf(self._names.setdefault(monomial, f"p{len(self._names)}"))

    def _operation(self, expr: ir.Expr, loops: Loops) -> Value:
        def of(operand: ir.Expr) -> Value:
            return self.value(Polynomial.of(operand), loops)

        if dtype_of(expr) not in INDEX_TYPES:
            raise NotAffine
        if expr in loops:
            return self.dimension(loops[expr])
        if isinstance(expr, tirx.Min | tirx.Max):
            left, right = of(expr.a), of(expr.b)
            return left.min(right) if isinstance(expr, tirx.Min) else left.max(right)
        if isinstance(expr, _DIVISIONS) and (constant_of(expr.b) or 0) > 0:
            left, right = of(expr.a), of(expr.b)
            floors = isinstance(expr, tirx.FloorDiv | tirx.FloorMod)
            quotient = left.div(right).floor() if floors else left.tdiv_q(right)
            divides = isinstance(expr, tirx.FloorDiv | tirx.Div)
            return quotient if divides else left.sub(quotient.mul(right))
        if choice := choice_of(expr):
            holds = self.where(choice[0], loops)
            return holds.indicator_function().cond(of(choice[1]), of(choice[2]))
        raise NotAffine

    def where(self, condition: ir.Expr, loops: Loops) -> Set:
        """The points at which `condition` holds."""
        match condition:
            case tirx.And():
                return self.where(condition.a, loops).intersect(self.where(condition.b, loops))
            case tirx.Or():
                return self.where(condition.a, loops).union(self.where(condition.b, loops))
            case tirx.Not():
                return self.where(condition.a, loops).complement()
            case tirx.IntImm():
                return self.universe if condition.value else self.universe.complement()
        # Arithmetic on data wraps, so only conditions on loop variables and sizes are read.
        on_sizes = self._sizes.issuperset(find_all(condition, tirx.Var))
        if type(condition) in _COMPARISONS and dtype_of(condition.a) in INDEX_TYPES and on_sizes:
            left, right = (self.value(Polynomial.of(x), loops) for x in (condition.a, condition.b))
            return getattr(left, _COMPARISONS[type(condition)])(right)
        raise NotAffine

    def relation(self, domain: Set, values: Sequence[Value | None]) -> Map:
        """The map from `domain` to `values`, where None stands for any integer."""
        relation = isl().Map.from_domain(domain)
        for value in values:
            if value is None:
                relation = relation.add_dims(isl().dim_type.out, 1)
            else:
                relation = relation.flat_range_product(isl().Map.from_pw_aff(value))
        return relation

    def expr(self, source: Set | Value, context: Set) -> ir.Expr:
        """A set or a function of the parameters, as an expression that is right in `context`."""
        context = context.align_params(source.get_space())
        build = isl().AstBuild.from_context(context)
        source = source.align_params(context.get_space())
        is_set = isinstance(source, isl().Set)
        expr = self._expr(build.expr_from_set(source) if is_set else build.expr_from_pw_aff(source))
        return _as_condition(expr) if is_set else expr

    def _expr(self, node: Any) -> ir.Expr:
        if node.get_type() == isl().ast_expr_type.int:
            return Polynomial.of(node.get_val().to_python()).expr()
        if node.get_type() == isl().ast_expr_type.id:
            monomial = list(self._names)[int(node.get_id().get_name()[1:])]
            return Polynomial([(monomial, 1)]).expr()
        operands = [self._expr(node.get_op_arg(n)) for n in range(node.get_op_n_arg())]
        name = node.get_op_type().name
        if name == "minus":
            return tirx.Sub(index(0), operands[0])
        if name in ("cond", "select"):
            return tirx.Select(_as_condition(operands[0]), *operands[1:])
        if _OPERATORS[name] in (tirx.And, tirx.Or):
            operands = list(map(_as_condition, operands))
        return reduce(_OPERATORS[name], operands)


def _as_condition(expr: ir.Expr) -> ir.Expr:
    return tirx.const(bool(expr.value), "bool") if isinstance(expr, tirx.IntImm) else expr


def union(parts: Iterable[Any]) -> Any:
    return reduce(lambda left, right: left.union(right), parts)
