"""Ordering a nest's families of statements so that each can have loops of its own."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, product

from tvm import tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.nest import Nest, Statement
from tvm_cgra.analysis.sets import Map, union
from tvm_cgra.analysis.terms import added_by
from tvm_cgra.ir.visit import uses

Family = Sequence[Statement]
_READ, _WRITE, _ADD = "read", "write", "add"


def ordered_components(nest: Nest, families: Sequence[Family]) -> list[list[Family]]:
    """The families in groups that depend on each other in cycles, in an order that they allow.

    Among the allowed orders, the one nearest to the source's is chosen.
    """
    later = _successors(nest, families)
    for middle, first in product(range(len(families)), repeat=2):
        if middle in later[first]:
            later[first] |= later[middle]
    waiting, groups = list(range(len(families))), []
    while waiting:
        first = next(n for n in waiting if all(x in later[n] for x in waiting if n in later[x]))
        group = [n for n in waiting if n == first or first in later[n]]
        waiting = [n for n in waiting if n not in group]
        groups.append([families[n] for n in group])
    return groups


def _successors(nest: Nest, families: Sequence[Family]) -> list[set[int]]:
    touching: dict[tirx.Var, list[tuple[int, str, Map]]] = {}
    for number, family in enumerate(families if len(families) > 1 else []):
        for (buffer, kind), relations in _accesses(nest, family).items():
            touching.setdefault(buffer, []).append((number, kind, union(relations)))
    later: list[set[int]] = [set() for _ in families]
    for accesses in touching.values():
        for (one, kind, left), (other, other_kind, right) in combinations(accesses, 2):
            # Reads commute with reads, and sums with sums.
            if one == other or kind == other_kind != _WRITE:
                continue
            clashes = left.apply_range(right.reverse())
            for source, target, pairs in ((one, other, clashes), (other, one, clashes.reverse())):
                if target not in later[source] and not pairs.is_disjoint(nest.space.earlier):
                    later[source].add(target)
    return later


def _accesses(nest: Nest, family: Family) -> dict[tuple[tirx.Var, str], list[Map]]:
    found: dict[tuple[tirx.Var, str], list[Map]] = {}
    for statement in family:
        stmt = statement.stmt
        added = added_by(stmt) if isinstance(stmt, tirx.BufferStore) else None
        adds = added is not None and not uses([x.factors for x in added], [stmt.buffer])
        for access in nest.accesses(statement):
            is_store = isinstance(access, tirx.BufferStore)
            if adds and effects.same_element(access, stmt):
                if not is_store:
                    continue
                kind = _ADD
            else:
                kind = _WRITE if is_store else _READ
            key = (effects.buffer_of(access), kind)
            found.setdefault(key, []).append(nest.touched(statement, access))
    return found
