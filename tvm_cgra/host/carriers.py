"""Computing with types that C lacks, such as int4 and bfloat16, in types that it has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import ir, tirx

from tvm_cgra.host import halves
from tvm_cgra.host.buffers import HoistingRewriter
from tvm_cgra.host.scalars import (
    BINARY,
    COMPARISONS,
    HALVES,
    ScalarType,
    apply,
    cast,
    literal,
    operator_of,
    scalar_type,
    type_of,
)
from tvm_cgra.ir.build import sequence
from tvm_cgra.ir.visit import dtype_of, find_all, is_buffer

_SOURCES_OF_TYPES = (tirx.Var, tirx.Cast, ir.Call, tirx.IntImm, tirx.FloatImm)


def use_carrier_types(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func` with every value, parameter and buffer in its type's carrier."""
    nodes = {*func.params, *find_all(func.body, _SOURCES_OF_TYPES)}
    return _Carrier()(func) if any(map(_unusual_type, nodes)) else func


def _unusual_type(expr: ir.Expr) -> ScalarType | None:
    if not isinstance(expr.ty, ir.PrimType | tirx.BufferType) or dtype_of(expr) in ("", "void"):
        return None
    kind = type_of(expr)
    return None if kind.carrier == kind.name else kind


def _decode(original: ir.Expr, carried: ir.Expr) -> ir.Expr:
    """The number that `carried` stands for, in a type that has arithmetic."""
    kind = _unusual_type(original)
    return halves.widen(kind.name, carried) if kind and kind.is_float else carried


def _encode(kind: ScalarType, value: ir.Expr) -> ir.Expr:
    """`value` converted to `kind`, in its carrier."""
    if kind.carrier == kind.name:
        return cast(kind.name, value)
    if kind.is_float:
        return halves.narrow(
            kind.name, value if type_of(value).is_float else cast("float64", value)
        )
    if not kind.is_signed:
        return apply(tirx.BitwiseAnd, cast(kind.carrier, value), kind.limits[1])
    bits = 32 if kind.bits < 32 else 64
    raised = apply(tirx.LShift, cast(f"int{bits}", value), bits - kind.bits)
    return cast(kind.carrier, apply(tirx.RShift, raised, bits - kind.bits))


class _Carrier(HoistingRewriter):
    def redeclare(self, var: tirx.Var) -> tirx.Var:
        kind = _unusual_type(var)
        if kind is None:
            return var
        if not is_buffer(var):
            return tirx.Var(var.name, kind.carrier, var.span)
        layout = var.ty
        return tirx.decl_buffer(
            layout.shape,
            kind.carrier,
            var.name,
            strides=layout.strides,
            elem_offset=layout.elem_offset,
            scope=layout.storage_scope,
            span=var.span,
        )

    def rules(self) -> list[tuple[Any, Callable[[Any, Any], Any]]]:
        return [
            (tirx.Stmt, self._statement),
            *super().rules(),
            ((tirx.IntImm, tirx.FloatImm), _constant),
            (BINARY, lambda node, mutator: self._named(node, _binary(node, mutator))),
            (tirx.BitwiseNot, _complement),
            (tirx.Cast, lambda node, mutator: self._named(node, _cast(node, mutator))),
            (tirx.Select, _select),
            (tirx.Let, self._let),
            (ir.Call, self._call),
        ]

    def _statement(self, stmt: tirx.Stmt, mutator: Any) -> tirx.Stmt:
        if isinstance(stmt, tirx.While):
            return tirx.While(self._in_place(stmt.condition, mutator), mutator.mutate(stmt.body))
        if isinstance(stmt, tirx.BufferStore):
            before, result = self.apart(self.store, stmt, mutator)
        else:
            before, result = self.apart(mutator.default_mutate, stmt)
        return sequence([*before, result]) if before else result

    def _named(self, original: ir.Expr, value: ir.Expr) -> ir.Expr:
        """Rounding takes a deep expression, so a chain of halves is cut after each."""
        if dtype_of(original) not in HALVES:
            return value
        self.before.append(tirx.Bind(tirx.Var("half", dtype_of(value)), value))
        return self.before[-1].var

    def _in_place(self, expr: ir.Expr, mutator: Any) -> ir.Expr:
        """An expression of which no part may be computed earlier."""
        binds, result = self.apart(mutator.mutate, expr)
        for bind in reversed(binds):
            result = tirx.Let(bind.var, bind.value, result)
        return result

    def _let(self, node: tirx.Let, mutator: Any) -> ir.Expr:
        var, value = mutator.mutate(node.var), mutator.mutate(node.value)
        return tirx.Let(var, value, self._in_place(node.body, mutator), node.span)

    def _call(self, call: ir.Call, mutator: Any) -> ir.Expr:
        if operator_of(call) == "if_then_else":
            branches = [self._in_place(branch, mutator) for branch in call.args[1:]]
            return tirx.if_then_else(mutator.mutate(call.args[0]), *branches)
        result = _call(call, mutator)
        return self._named(call, result) if _unusual_type(call) else result


def _operand(expr: ir.Expr, mutator: Any) -> ir.Expr:
    return _decode(expr, mutator.mutate(expr))


def _constant(constant: ir.Expr, _: Any) -> ir.Expr:
    kind = _unusual_type(constant)
    if kind is None:
        return constant
    if kind.is_float:
        return halves.half_literal(kind.name, constant.value)
    return literal(kind.carrier, int(constant.value))


def _binary(node: ir.Expr, mutator: Any) -> ir.Expr:
    kind = _unusual_type(node.a)
    if kind is None:
        return mutator.default_mutate(node)
    result = type(node)(_operand(node.a, mutator), _operand(node.b, mutator), node.span)
    return result if isinstance(node, COMPARISONS) else _encode(kind, result)


def _complement(node: tirx.BitwiseNot, mutator: Any) -> ir.Expr:
    return _encode(type_of(node), tirx.BitwiseNot(mutator.mutate(node.a)))


def _cast(node: tirx.Cast, mutator: Any) -> ir.Expr:
    return _encode(type_of(node), _operand(node.value, mutator))


def _select(node: tirx.Select, mutator: Any) -> ir.Expr:
    parts = (node.condition, node.true_value, node.false_value)
    return tirx.Select(*map(mutator.mutate, parts), node.span)


def _call(call: ir.Call, mutator: Any) -> ir.Expr:
    kind, name = _unusual_type(call), operator_of(call)
    if name == "address_of":
        return tirx.address_of(mutator.mutate(call.args[0]))
    if name == "buffer_data" or not (kind or any(map(_unusual_type, call.args))):
        return mutator.default_mutate(call)
    if name == "reinterpret":
        bits = mutator.mutate(call.args[0])
        target = type_of(call)
        return _encode(scalar_type("uint16") if target.is_float else target, bits)
    args = [_operand(arg, mutator) for arg in call.args]
    if kind is None:
        return ir.Call(call.op, args, call.attrs, span=call.span, ret_ty=call.ty)
    computed = ir.PrimType("float32" if kind.is_float else kind.carrier)
    return _encode(kind, ir.Call(call.op, args, call.attrs, span=call.span, ret_ty=computed))
