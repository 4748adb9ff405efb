"""Which inputs of a function steer its loops and subscripts, and how."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.host.accesses import subscripts_of
from tvm_cgra.host.arguments import input_parameters, size_variables
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import COMPARISONS, DIVISIONS, type_of
from tvm_cgra.ir.visit import constant_of, find_all, is_buffer


class Role(Enum):
    SIZE = auto()
    """More of it means more work, or it is an array of subscripts."""
    STRIDE = auto()
    """It multiplies a loop variable in a subscript."""
    OFFSET = auto()
    """A start, a step or a flag."""
    EXTENT = auto()
    """A run-time dimension that need only be large enough."""


class Steering:
    """The roles of the scalars, buffers and run-time dimensions of a function without blocks."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        given = [parameter.var for parameter in input_parameters(func)]
        extents = {extent for var in given if is_buffer(var) for extent in var.ty.shape}
        self.dimensions = {var: None for var in size_variables(func) if var in extents}.keys()
        """The run-time dimensions that the caller's arrays decide."""
        self._inputs = {var: place for place, var in enumerate([*given, *self.dimensions])}
        self._definitions: dict[tirx.Var, list[ir.Expr]] = defaultdict(list)
        self._sources: dict[tirx.Var, set[tirx.Var]] = defaultdict(set)
        self._loop_vars: set[tirx.Var] = set()
        statements = [stmt for stmt, _ in Ranges().walk(func.body)]
        for stmt in statements:
            self._note_flow(stmt)
        self.roles = self._find_roles(func, statements)

    def inputs_behind(self, root: Any) -> list[tirx.Var]:
        """The inputs whose values flow into the expressions under `root`, in signature order."""
        reached = self._reach(_variables(root))
        return sorted((var for var in reached if var in self._inputs), key=self._inputs.__getitem__)

    def _note_flow(self, stmt: tirx.Stmt) -> None:
        match stmt:
            case tirx.For():
                self._loop_vars.add(stmt.loop_var)
                self._sources[stmt.loop_var] |= _variables([stmt.min, stmt.extent])
            case tirx.Bind() | tirx.BufferStore():
                defined = stmt.var if isinstance(stmt, tirx.Bind) else stmt.buffer
                self._definitions[defined].append(stmt.value)
                self._sources[defined] |= _variables(stmt.value)

    def _reach(self, start: Iterable[tirx.Var]) -> set[tirx.Var]:
        reached = set(start)
        pending = list(reached)
        while pending:
            new = self._sources.get(pending.pop(), set()) - reached
            reached |= new
            pending += new
        return reached

    def _find_roles(self, func: tirx.PrimFunc, statements: list[Any]) -> dict[tirx.Var, Role]:
        loops = [stmt for stmt in statements if isinstance(stmt, tirx.For)]
        indices = [subscript.index for stmt in statements for subscript in subscripts_of(stmt)]
        buffers = [*filter(is_buffer, func.params)]
        buffers += [stmt.buffer for stmt in statements if isinstance(stmt, tirx.AllocBuffer)]
        computed = [n for buffer in buffers for n in buffer.ty.shape if n not in self.dimensions]
        repeats = [stmt.condition for stmt in statements if isinstance(stmt, tirx.While)]
        branches = [
            stmt.condition
            for stmt in statements
            if isinstance(stmt, tirx.IfThenElse | tirx.AssertStmt)
            and self._is_of_scalars(stmt.condition)
        ]
        masks = [
            comparison
            for comparison in find_all(func.body, COMPARISONS)
            if self._varies(comparison) and self._is_of_scalars(comparison)
        ]
        bounds = [(loop.min, loop.extent, loop.step) for loop in loops]
        steering = self.inputs_behind([indices, bounds, computed, repeats, branches, masks])
        sizes = self._increasing([*(loop.extent for loop in loops), *computed])
        sizes.update(self.inputs_behind(repeats))
        starts = self.inputs_behind([indices, bounds])
        sizes.update(set(self.inputs_behind(masks)).difference(starts), self.dimensions)
        sizes.update(var for var in steering if is_buffer(var) and not is_one_element(var))
        strides = self._multipliers(indices)
        roles = dict.fromkeys(self.dimensions, Role.EXTENT)
        for var in steering:
            roles[var] = (
                Role.SIZE if var in sizes else Role.STRIDE if var in strides else Role.OFFSET
            )
        return {var: roles[var] for var in self._inputs if var in roles}

    def _varies(self, expr: ir.Expr) -> bool:
        return not self._loop_vars.isdisjoint(self._reach(_variables(expr)))

    def _is_of_scalars(self, expr: ir.Expr) -> bool:
        """Whether `expr` depends on no data in arrays, and on no floats."""
        return not any(is_buffer(var) or type_of(var).is_float for var in self.inputs_behind(expr))

    def _increasing(self, extents: list[ir.Expr]) -> set[tirx.Var]:
        """The variables that make one of `extents` grow."""
        seen: set[tuple[tirx.Var, bool]] = set()
        pending = [(extent, True) for extent in extents]
        while pending:
            expr, grows = pending.pop()
            match expr:
                case tirx.Var() if (expr, grows) not in seen:
                    seen.add((expr, grows))
                    pending += [(value, grows) for value in self._definitions.get(expr, [])]
                case ir.TensorLoad():
                    pending.append((expr.source, grows))
                case tirx.Cast():
                    pending.append((expr.value, grows))
                case tirx.Select():
                    pending += [(expr.true_value, grows), (expr.false_value, grows)]
                case tirx.Mul():
                    flips = min(constant_of(expr.a) or 0, constant_of(expr.b) or 0) < 0
                    pending += [(expr.a, grows != flips), (expr.b, grows != flips)]
                case tirx.Add() | tirx.Min() | tirx.Max():
                    pending += [(expr.a, grows), (expr.b, grows)]
                case _ if isinstance(expr, (tirx.Sub, *DIVISIONS)):
                    pending += [(expr.a, grows), (expr.b, not grows)]
        return {var for var, grows in seen if grows}

    def _multipliers(self, indices: list[ir.Expr]) -> set[tirx.Var]:
        named = [self._definitions.get(var, []) for var in self._reach(_variables(indices))]
        found = set()
        for product in find_all([indices, named], tirx.Mul):
            for factor, other in ((product.a, product.b), (product.b, product.a)):
                if not self._varies(factor) and self._varies(other):
                    found.update(self.inputs_behind(factor))
        return found


def is_one_element(buffer: tirx.Var) -> bool:
    return all(constant_of(extent) == 1 for extent in buffer.ty.shape)


def _variables(root: Any) -> set[tirx.Var]:
    """The variables and buffers whose values `root` may take on: not those that only select."""
    found: set[tirx.Var] = set()

    def visit_select(select: tirx.Select, visitor: Any) -> None:
        visitor.visit([select.true_value, select.false_value])

    rules = [
        (tirx.Var, lambda var, _: found.add(var)),
        (ir.TensorLoad, lambda load, _: found.add(load.source)),
        (tirx.Select, visit_select),
    ]
    tvm_ffi.structural_visit(root, rules)
    return found
