"""Refusing accesses that are certain to go out of bounds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.index import Apply, Atom, Index, difference_range, low_word
from tvm_cgra.import_mlir.program import (
    Access,
    Block,
    Branch,
    Comparison,
    Computed,
    Loop,
    Node,
    Variable,
)

_SOLVER_STEPS = 200_000
_DEEPEST_CONDITION = 32
_RELATIONS = {"eq": "=", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class _NotAffine(Exception):
    """Whether the access happens, or where, depends on data."""


def check_bounds(accesses: Iterable[Access]) -> None:
    cleared = set()
    for access in accesses:
        for axis, (index, size) in enumerate(zip(access.indices, access.shape, strict=True)):
            case = (access.point.block, index, size)
            if case in cleared or (index.range[0] >= 0 and difference_range(index, size)[1] < 0):
                continue
            with contextlib.suppress(_NotAffine):
                _check(access, axis)
            cleared.add(case)


@cache
def _solver() -> Any:
    import islpy

    context = islpy.Context()
    context.set_max_operations(_SOLVER_STEPS)
    return context


def _check(access: Access, axis: int) -> None:
    """Raise if, whatever the parameters are, some step of the loops leaves the dimension."""
    import islpy

    text = _Formulas()
    reached = text.reaching(access.point.block)
    index, size = text.index(low_word(access.indices[axis])), text.index(access.shape[axis])
    parameters = f"[{', '.join(text.parameters.values())}]"
    point = ", ".join(["index", "size", *text.counters.values()])
    strays = f"index = {index} and size = {size} and (index < 0 or index >= size)"
    _solver().reset_operations()
    with contextlib.suppress(islpy.Error):  # The solver ran out of steps, so nothing is proved.
        outside = islpy.Set(f"{parameters} -> {{ [{point}] : {reached} and {strays} }}", _solver())
        cases = islpy.Set(f"{parameters} -> {{ : {text.assumptions()} }}", _solver())
        if not cases.is_subset(outside.params()):
            return
        example = outside.intersect_params(cases).sample_point()
        found, limit = (example.get_coordinate_val(islpy.dim_type.set, at) for at in (0, 1))
        given = ", ".join(
            f"{variable.var.name} = {example.get_coordinate_val(islpy.dim_type.param, at)}"
            for at, variable in enumerate(text.parameters)
        )
        raise CgraError(
            f"out of bounds: subscript {axis} of {access.name} reaches {found}, but that "
            f"dimension has size {limit}" + (f" (for example with {given})" if given else ""),
            access.point.location,
        )


class _Formulas:
    """Writes indices and conditions in isl's notation."""

    def __init__(self) -> None:
        self.parameters: dict[Variable, str] = {}
        self.counters: dict[Variable, str] = {}
        self._sizes: set[object] = set()

    def reaching(self, block: Block) -> str:
        facts, guarded = ["true"], False
        for inner in block.enclosing():
            match inner.owner:
                case Loop(counter=counter, start=start, stop=stop):
                    name = self._atom(counter)
                    facts.append(f"{self.index(start)} <= {name} < {self.index(stop)}")
                    self._sizes.update(stop.symbols())
                case Branch(condition=condition, then=then):
                    facts.append(f"{'' if inner is then else 'not '}({self._condition(condition)})")
                    guarded = True
        if guarded:
            self._sizes.clear()
        return " and ".join(facts)

    def assumptions(self) -> str:
        """The parameters' values that count: an empty run does not excuse a loop."""
        facts = [
            f"{1 if var in self._sizes else var.range[0]} <= {name} <= {var.range[1]}"
            for var, name in self.parameters.items()
        ]
        return " and ".join(["true", *facts])

    def index(self, index: Index) -> str:
        if any(len(atoms) > 1 for atoms, _ in index.terms):
            raise _NotAffine
        terms = [f"{factor} * ({self._atom(atoms[0])})" for atoms, factor in index.terms]
        return f"({' + '.join([*terms, str(index.offset)])})"

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Variable():
                names = self.parameters if atom.loop is None else self.counters
                return names.setdefault(atom, f"v{len(self.parameters) + len(self.counters)}")
            case Apply("min" | "max", (left, right)):
                return f"{atom.operator}({self.index(left)}, {self.index(right)})"
            case Apply("floordiv", (left, right)) if (right.constant or 0) > 0:
                return f"floor({self.index(left)} / {right.offset})"
            case Apply("floormod", (left, right)) if (right.constant or 0) > 0:
                return f"{self.index(left)} mod {right.offset}"
        raise _NotAffine

    def _condition(self, node: Node, budget: int = _DEEPEST_CONDITION) -> str:
        if isinstance(node, Comparison):
            return f"{self.index(node.left)} {_RELATIONS[node.relation]} {self.index(node.right)}"
        words = {tirx.And: " and ", tirx.Or: " or ", tirx.Not: "not "}
        if not isinstance(node, Computed) or node.build not in words or not budget:
            raise _NotAffine
        parts = [f"({self._condition(operand, budget // 2)})" for operand in node.operands]
        return words[node.build].join(parts if len(parts) > 1 else ["", *parts])
