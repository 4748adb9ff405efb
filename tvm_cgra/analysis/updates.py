"""Reading single stores: which add a product, and which only look as if they did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tvm import ir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.polynomial import Atom, as_index, subscripts
from tvm_cgra.analysis.sets import choice_of
from tvm_cgra.analysis.terms import (
    Term,
    added_by,
    inner_sums,
    is_integer,
    replaced,
    sum_of,
    terms_of,
)
from tvm_cgra.ir.build import counted, sequence, statements, when
from tvm_cgra.ir.visit import dtype_of, find_all, rewrite, uses

_UNROLLED_TERMS = 3
"""From this many like terms on, a sum is taken for an unrolled reduction."""

Variables = Collection[tirx.Var]


@dataclass(frozen=True, eq=False)
class Multiplication:
    """`scale * a * b`, where `a` and `b` change with the loops and `scale` does not."""

    scale: Term
    a: ir.Expr
    b: ir.Expr
    key: tuple[Any, ...]
    """Equal for multiplications that differ in their subscripts alone."""


def moving_loads(expr: ir.Expr, variables: Variables) -> tuple[ir.TensorLoad, ...]:
    """The loads that change with `variables`, in the order that `rewrite` meets them."""
    found: list[ir.TensorLoad] = []

    def note(load: ir.TensorLoad) -> ir.Expr:
        if uses(load.indices, variables):
            found.append(load)
        return load

    rewrite(expr, ir.TensorLoad, note)
    return tuple(found)


def with_loads(expr: ir.Expr, variables: Variables, loads: Any) -> ir.Expr:
    """`expr` with its moving loads replaced by the next ones from the iterator `loads`."""
    return rewrite(expr, ir.TensorLoad, lambda x: next(loads) if uses(x.indices, variables) else x)


def outline(expr: ir.Expr, variables: Variables) -> Atom:
    """`expr` without the subscripts of its moving loads."""
    blank = (
        tirx.BufferLoad(load.source, [tirx.const(0)] * len(load.indices))
        for load in moving_loads(expr, variables)
    )
    return Atom(with_loads(expr, variables, blank))


def in_standard_order(expr: ir.Expr, variables: Variables) -> ir.Expr:
    """`expr` with the two operands of each sum and product sorted, which changes no value."""

    def rank(operand: ir.Expr) -> list[str]:
        nodes = find_all(outline(operand, variables).expr, ir.Expr)
        return [node.name if isinstance(node, tirx.Var) else type(node).__name__ for node in nodes]

    return rewrite(expr, (tirx.Add, tirx.Mul), lambda x: type(x)(*sorted((x.a, x.b), key=rank)))


def read_multiplication(term: Term, variables: Variables) -> Multiplication | None:
    moving = [factor for factor in term.factors if uses(factor, variables)]
    if len(moving) < 2 or not all(moving_loads(factor, variables) for factor in moving):
        return None
    scale = Term(tuple(x for x in term.factors if not uses(x, variables)), term.negative)

    def loops_of(factors: list[ir.Expr]) -> int:
        return len(set(find_all(factors, tirx.Var)).intersection(variables))

    # Of more than two factors, those that share the fewest loops make one operand.
    last = min(reversed(range(len(moving))), key=lambda n: loops_of(moving[:n] + moving[n + 1 :]))
    b = moving.pop(last)
    a = reduce(tirx.Mul, moving)
    outlines = frozenset([outline(a, variables), outline(b, variables)])
    key = (outlines, frozenset(_counted(scale.factors)), scale.negative)
    return Multiplication(scale, a, b, key)


def _counted(factors: tuple[ir.Expr, ...]) -> set[tuple[Atom, int]]:
    atoms = [Atom(factor) for factor in factors]
    return {(atom, atoms.count(atom)) for atom in atoms}


def _moving_atoms(accesses: Any, variables: Variables) -> set[Atom]:
    atoms = (atom for access in accesses for place in subscripts(access) for atom in place.atoms)
    return {atom for atom in atoms if uses(atom.expr, variables)}


def _reduces(store: tirx.BufferStore, expr: Any, variables: Variables) -> bool:
    """Whether some loop moves the loads of `expr` and leaves the stored element in place."""
    loads = find_all(expr, ir.TensorLoad)
    return not _moving_atoms(loads, variables) <= _moving_atoms([store], variables)


def with_tables_moving(loop: tirx.Stmt) -> tirx.Stmt | None:
    """`loop` in a loop of one step, which moves each factor that is read at many fixed places.

    Such a factor is a matrix whose loops were all unrolled, and would pass for a scale.
    """
    operands = (side for node in find_all(loop, tirx.Mul) for side in (node.a, node.b))
    loads = (x for x in find_all(list(operands), ir.TensorLoad) if x.indices)
    fixed = {Atom(x) for x in loads if not find_all(x.indices, tirx.Var)}
    places = Counter(atom.expr.source for atom in fixed)
    tables = {x for x, count in places.items() if count >= _UNROLLED_TERMS} - effects.writes(loop)
    once = tirx.Var("once", "int32")

    def moving(load: ir.TensorLoad) -> ir.Expr:
        if load.source not in tables:
            return load
        *outer, last = load.indices
        return tirx.BufferLoad(load.source, [*outer, tirx.Add(as_index(last), once)], load.span)

    return counted(once, 1, rewrite(loop, ir.TensorLoad, moving)) if tables else None


def split_sums(stmt: tirx.Stmt, variables: Variables) -> tirx.Stmt:
    """`stmt` with each product that a reduction adds in a store of its own."""
    summed = {
        (store.buffer, update.key)
        for store in find_all(stmt, tirx.BufferStore)
        if (update := read_update(store, variables)) and _reduces(store, store.value, variables)
    }

    def split(body: tirx.Stmt) -> tirx.Stmt:
        if isinstance(body, tirx.BufferStore):
            return sequence(_split_store(x, variables, summed) for x in _sum_first(body, variables))
        if isinstance(body, tirx.SeqStmt):
            return sequence(map(split, statements(body)))
        return effects.map_bodies(body, split)

    return split(stmt)


def _sum_first(store: tirx.BufferStore, variables: Variables) -> list[tirx.BufferStore]:
    """`C = f(an unrolled sum)` as `C = that sum; C = f(C)`."""
    element = effects.element_of(store)
    if _is_unrolled(store.value, variables) or uses(store.indices, [store.buffer]):
        return [store]
    for total in inner_sums(store.value) if not uses(store.value, [store.buffer]) else []:
        if dtype_of(total) == dtype_of(element) and _is_unrolled(total, variables):
            values = total, replaced(store.value, total, element)
            return [effects.with_value(store, value) for value in values]
    return [store]


def _is_unrolled(total: ir.Expr, variables: Variables) -> bool:
    found = (read_multiplication(term, variables) for term in terms_of(total))
    return max(Counter(x.key for x in found if x).values(), default=0) >= _UNROLLED_TERMS


def _distributed(term: Term, variables: Variables) -> list[Term]:
    """An integer `alpha * (a*b + c*d)` as its products, and any other term as it is."""
    moving = [factor for factor in term.factors if uses(factor, variables)]
    parts = terms_of(moving[0]) if len(moving) == 1 and is_integer(dtype_of(moving[0])) else []
    if len(parts) < 2 or not all(read_multiplication(part, variables) for part in parts):
        return [term]
    scale = Term(tuple(x for x in term.factors if not uses(x, variables)), term.negative)
    return [scale.times(part) for part in parts]


def _split_store(store: tirx.BufferStore, variables: Variables, summed: set[Any]) -> tirx.Stmt:
    """`summed` holds the buffers and the products that reductions elsewhere in the nest add."""
    element, dtype = effects.element_of(store), dtype_of(store.value)
    products, others, keys = [], [], []
    for term in (part for x in terms_of(store.value) for part in _distributed(x, variables)):
        found = read_multiplication(term, variables)
        if found is None or uses(term.factors, [store.buffer]):
            others.append(term)
        else:
            products.append(term)
            keys.append(found.key)
    is_peeled = not others and any((store.buffer, key) in summed for key in keys)
    unrolled = is_peeled or any(keys.count(key) >= _UNROLLED_TERMS for key in keys)
    reducing = _reduces(store, [term.factors for term in products], variables)
    if dtype == "bool" or uses(store.indices, [store.buffer]) or not (unrolled or reducing):
        return store

    def assign(value: ir.Expr) -> tirx.Stmt:
        if Term((value,)).is_element(store):
            return sequence([])
        if choice := choice_of(value):
            return when(choice[0], assign(choice[1]), assign(choice[2]))
        return effects.with_value(store, value)

    start = sum_of(others, dtype)
    if reducing and not is_peeled and not choice_of(start) and added_by(store) is None:
        return store
    adds = (assign(sum_of([Term((element,)), term], dtype)) for term in products)
    return sequence([assign(start), *adds])


def read_update(stmt: tirx.Stmt, variables: Variables) -> Multiplication | None:
    """What `stmt` multiplies, if it is `C[...] += scale * a * b`."""
    added = added_by(stmt) if isinstance(stmt, tirx.BufferStore) else None
    return read_multiplication(added[0], variables) if added and len(added) == 1 else None


def looks_like_product(store: tirx.BufferStore, variables: Variables) -> bool:
    """Whether `store` multiplies two arrays along a loop that leaves its element in place."""
    if read_update(store, variables) is not None:
        return _reduces(store, store.value, variables)
    return any(
        read_multiplication(term, variables) and _reduces(store, node, variables)
        for node in find_all(store.value, tirx.Mul)
        for term in terms_of(node)
    )


def why_no_update(store: tirx.BufferStore, variables: Variables) -> str:
    """The reason for a store that looks like a product and is not `C += scale * a * b`."""
    name = store.buffer.name
    if not uses(store.value, [store.buffer]):
        return f"it overwrites {name} in every step instead of adding to it"
    added = added_by(store)
    if added is None:
        return f"it scales or transforms {name} in every step"
    for factor in (factor for term in added for factor in term.factors):
        if isinstance(factor, tirx.Cast) and isinstance(factor.value, tirx.Mul):
            verb = "wraps" if "int" in dtype_of(factor.value) else "is rounded"
            return (
                f"each product {verb} in {dtype_of(factor.value)} "
                f"before it is converted to {dtype_of(factor)}"
            )
    if uses([term.factors for term in added], [store.buffer]):
        return f"its output {name} is also an operand"
    return "what it adds in each step is not a plain product"
