"""Any PrimFunc as plain loops, branches and stores, with its temporaries listed apart."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tvm import IRModule, ir, s_tir, tirx

from tvm_cgra.analysis.effects import bodies_of, impure_calls, with_bodies
from tvm_cgra.analysis.polynomial import Polynomial, as_index
from tvm_cgra.ir.build import index, nothing, sequence, when
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, is_buffer, rewrite, substitute

SOURCE_LOOPS = "cgra.source_loops"
"""Marks a block that holds the loops to run where a product's conditions do not hold."""


class Temporaries:
    """The buffers that a function allocates on entry."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self.buffers: dict[tirx.Var, None] = {}
        layouts = [_layout(param) for param in func.params if is_buffer(param)]
        self._known = {*func.params, *find_all(layouts, tirx.Var)}

    def __contains__(self, buffer: tirx.Var) -> bool:
        return buffer in self.buffers

    def known_on_entry(self, root: Any) -> bool:
        """Whether `root` depends on the scalar parameters and the shapes alone."""
        return all(var in self._known and not is_buffer(var) for var in find_all(root, tirx.Var))

    def add(self, name: str, shape: list[ir.Expr], dtype: str, scope: str = "global") -> tirx.Var:
        buffer = tirx.decl_buffer(shape, dtype, name, scope=scope)
        self.buffers[buffer] = None
        return buffer


def _layout(buffer: tirx.Var) -> list[ir.Expr]:
    return [*buffer.ty.shape, *buffer.ty.strides, buffer.ty.elem_offset]


def obstacle_in(func: tirx.PrimFunc) -> tirx.Stmt | None:
    """A statement that puts the whole function beyond analysis: a jump, or an aliasing view."""
    found = find_all(func.body, (tirx.Break, tirx.Continue, tirx.Return, tirx.DeclBuffer))
    return found[0] if found else None


def lower_to_plain(func: tirx.PrimFunc, temporaries: Temporaries) -> tirx.Stmt:
    """The body of `func` without blocks, with serial int32 loops of step 1."""
    if any(block.match_buffers for block in find_all(func.body, s_tir.SBlock)):
        module = s_tir.transform.LowerMatchBuffer()(IRModule({"main": func}))
        func = module["main"]
    return _Lowering(func, temporaries).lower(func.body)


class _Lowering:
    def __init__(self, func: tirx.PrimFunc, temporaries: Temporaries) -> None:
        self._temporaries = temporaries
        self._values: dict[tirx.Var, ir.Expr] = {}
        allocated = [stmt.buffer for stmt in find_all(func.body, tirx.AllocBuffer)]
        for block in find_all(func.body, s_tir.SBlock):
            allocated.extend(block.alloc_buffers)
        self._in_shapes = set(find_all([_layout(buffer) for buffer in allocated], tirx.Var))

    def lower(self, stmt: tirx.Stmt) -> tirx.Stmt:
        match stmt:
            case tirx.SeqStmt():
                return sequence([self.lower(part) for part in stmt.seq])
            case tirx.For():
                return self._loop(stmt)
            case tirx.IfThenElse():
                bodies = [self.lower(body) for body in bodies_of(stmt)]
                branch = tirx.IfThenElse(self._expr(stmt.condition), nothing(), None, stmt.span)
                return with_bodies(branch, bodies)
            case tirx.While():
                return tirx.While(self._expr(stmt.condition), self.lower(stmt.body), stmt.span)
            case s_tir.SBlockRealize() if SOURCE_LOOPS in stmt.block.annotations:
                return source_loops(self.lower(stmt.block.body))
            case s_tir.SBlockRealize():
                return self._block(stmt)
            case tirx.AllocBuffer():
                return self._allocate(stmt.buffer)
            case tirx.Bind() if self._can_spill(stmt):
                buffer = self._temporaries.add(stmt.var.name, [], dtype_of(stmt.var), "local")
                self._values[stmt.var] = tirx.BufferLoad(buffer, [])
                return tirx.BufferStore(buffer, self._expr(stmt.value), [], stmt.span)
            case tirx.BufferStore():
                indices = [_subscript(self._expr(subscript)) for subscript in stmt.indices]
                return tirx.BufferStore(stmt.buffer, self._expr(stmt.value), indices, stmt.span)
        return self._expr(stmt)

    def _can_spill(self, bind: tirx.Bind) -> bool:
        return isinstance(bind.var.ty, ir.PrimType) and bind.var not in self._in_shapes

    def _expr(self, root: Any) -> Any:
        def narrow(load: ir.TensorLoad) -> ir.Expr:
            return tirx.BufferLoad(load.source, list(map(_subscript, load.indices)), load.span)

        return rewrite(substitute(root, self._values), ir.TensorLoad, narrow)

    def _bind(self, var: tirx.Var, value: ir.Expr) -> tirx.Stmt:
        if var in self._in_shapes:
            return tirx.Bind(var, value)
        self._values[var] = value
        return nothing()

    def _allocate(self, buffer: tirx.Var) -> tirx.Stmt:
        if not self._temporaries.known_on_entry(_layout(buffer)):
            return tirx.AllocBuffer(buffer)
        self._temporaries.buffers[buffer] = None
        return nothing()

    def _loop(self, loop: tirx.For) -> tirx.Stmt:
        old = loop.loop_var
        start, extent = self._expr(loop.min), self._expr(loop.extent)
        step = None if loop.step is None or constant_of(loop.step) == 1 else self._expr(loop.step)
        var = value = tirx.Var(old.name, "int32")
        start, extent = as_index(_subscript(start)), as_index(_subscript(extent))
        if step is not None:
            step = _subscript(step)
            value, start, extent = start + var * step, index(0), tirx.ceildiv(extent, step)
        if dtype_of(old) != "int32":
            value = tirx.Cast(dtype_of(old), value)
        body = sequence([self._bind(old, value), self.lower(loop.body)])
        return tirx.For(var, start, extent, tirx.ForKind.SERIAL, body, span=loop.span)

    def _block(self, realize: s_tir.SBlockRealize) -> tirx.Stmt:
        block = realize.block
        parts, first_step = [], []
        for axis, binding in zip(block.iter_vars, realize.iter_values, strict=True):
            value = self._expr(binding)
            if dtype_of(value) != dtype_of(axis.var):
                value = tirx.Cast(dtype_of(axis.var), value)
            parts.append(self._bind(axis.var, value))
            if axis.iter_type == tirx.IterVar.CommReduce:
                first_step.append(tirx.EQ(_subscript(value), _subscript(self._expr(axis.dom.min))))
        parts += [self._allocate(buffer) for buffer in block.alloc_buffers]
        if block.init is not None:
            condition = reduce(tirx.And, first_step) if first_step else True
            parts.append(when(condition, self.lower(block.init)))
        parts.append(self.lower(block.body))
        return when(self._expr(realize.predicate), sequence(parts))


def source_loops(body: tirx.Stmt) -> tirx.Stmt:
    block = s_tir.SBlock([], [], [], "source", body, annotations={SOURCE_LOOPS: 1})
    return s_tir.SBlockRealize([], True, block)


def _subscript(expr: ir.Expr) -> ir.Expr:
    if dtype_of(expr) == "int64" and not impure_calls(expr):
        return Polynomial.of(expr).expr()
    return expr
