"""Where in its word a narrow element lies. A port fetches the word that holds an address."""

from __future__ import annotations

import math

from tvm import ir, tirx

from tvm_cgra.host.scalars import type_of
from tvm_cgra.ir.build import index
from tvm_cgra.ir.linear import offset_of, simplify
from tvm_cgra.ir.visit import constant_of
from tvm_cgra.target.lowering.registers import bus_address
from tvm_cgra.target.lowering.streams import BYTE_BITS, WORD_BITS


def first_bit(element: ir.TensorLoad) -> ir.Expr:
    """The position of an element in its word, in terms of only the subscripts that change it."""
    buffer, bits = element.source, type_of(element).bits
    origin = bus_address(tirx.BufferLoad(buffer, [subscript * 0 for subscript in element.indices]))
    # The address of a 4-bit element is that of its byte.
    inside_byte = _residue(buffer.ty.elem_offset.astype("int32"), max(1, BYTE_BITS // bits))
    moved = bit_step(offset_of(element), bits)
    return (origin * BYTE_BITS + (inside_byte * bits & BYTE_BITS - 1) + moved) & WORD_BITS - 1


def bit_step(elements: ir.Expr, bits: int) -> ir.Expr:
    """How far a position in the word moves over some elements, up to whole words."""
    return simplify(_residue(elements, WORD_BITS // bits) * bits)


def period(elements: ir.Expr, bits: int) -> int:
    """After how many steps of some elements a position in the word is sure to come again."""
    steps = 1
    while constant_of(_residue(elements, WORD_BITS // bits // steps)) != 0:
        steps *= 2
    return steps


def is_whole_bytes(elements: ir.Expr, bits: int) -> bool:
    return constant_of(_residue(elements, max(1, BYTE_BITS // bits))) == 0


def _residue(expr: ir.Expr, modulus: int) -> ir.Expr:
    """`expr` without the terms that are multiples of `modulus`."""
    if modulus == 1:
        return index(0)
    if (number := constant_of(expr)) is not None:
        return index(number % modulus)
    if not isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul):
        return expr
    left, right = _residue(expr.a, modulus), _residue(expr.b, modulus)
    if isinstance(expr, tirx.Mul):
        # Each even factor leaves less for the other one to contribute.
        for factor, other in ((left, expr.b), (right, expr.a)):
            if (number := constant_of(factor)) is not None:
                return _reduced(
                    _residue(other, modulus // math.gcd(modulus, number)) * number, modulus
                )
        return left * right
    return _reduced(left + right if isinstance(expr, tirx.Add) else left - right, modulus)


def _reduced(expr: ir.Expr, modulus: int) -> ir.Expr:
    number = constant_of(expr)
    return expr if number is None else index(number % modulus)
