"""Computing with types that C lacks, such as int4 and bfloat16, in types that it has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import ir, tirx

from tvm_cgra.host import halves
from tvm_cgra.host.buffers import BufferRewriter
from tvm_cgra.host.scalars import (
    BINARY,
    COMPARISONS,
    ScalarType,
    apply,
    cast,
    literal,
    operator_of,
    scalar_type,
    type_of,
)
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


class _Carrier(BufferRewriter):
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
            *super().rules(),
            ((tirx.IntImm, tirx.FloatImm), _constant),
            (BINARY, _binary),
            (tirx.BitwiseNot, _complement),
            (tirx.Cast, _cast),
            (tirx.Select, _select),
            (tirx.Let, _let),
            (ir.Call, _call),
        ]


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


def _let(node: tirx.Let, mutator: Any) -> ir.Expr:
    return tirx.Let(*map(mutator.mutate, (node.var, node.value, node.body)), node.span)


def _call(call: ir.Call, mutator: Any) -> ir.Expr:
    kind, name = _unusual_type(call), operator_of(call)
    if name == "address_of":
        return tirx.address_of(mutator.mutate(call.args[0]))
    if name == "buffer_data" or not (kind or any(map(_unusual_type, call.args))):
        return mutator.default_mutate(call)
    if name == "if_then_else":
        return tirx.if_then_else(*map(mutator.mutate, call.args))
    if name == "reinterpret":
        bits = mutator.mutate(call.args[0])
        target = type_of(call)
        return _encode(scalar_type("uint16") if target.is_float else target, bits)
    args = [_operand(arg, mutator) for arg in call.args]
    if kind is None:
        return ir.Call(call.op, args, call.attrs, span=call.span, ret_ty=call.ty)
    computed = ir.PrimType("float32" if kind.is_float else kind.carrier)
    return _encode(kind, ir.Call(call.op, args, call.attrs, span=call.span, ret_ty=computed))
