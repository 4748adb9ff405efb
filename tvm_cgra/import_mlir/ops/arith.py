"""The arith, math and index dialects and affine's arithmetic, on scalars and on vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import floats, integers
from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.constants import static_storage
from tvm_cgra.import_mlir.index import (
    ONE,
    Index,
    delinearize,
    linearize,
    maximum,
    minimum,
    row_major_strides,
)
from tvm_cgra.import_mlir.maps import apply_map
from tvm_cgra.import_mlir.program import Constant, Node
from tvm_cgra.import_mlir.scalar_type import ScalarType, element_type
from tvm_cgra.import_mlir.translator import Translator, Value, handles, operand_groups
from tvm_cgra.import_mlir.vectors import as_vector, recipe, shape_of
from tvm_cgra.import_mlir.views import View

Rule = Callable[..., Any]
"""From a builder and scalar operands to a scalar result, or to a tuple of them."""

_INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"
_FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
_SAME_NAMED_INTRINSICS = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 floor fma log "
    "log10 log1p log2 sin sinh sqrt tan tanh trunc"
)
_INTRINSICS = {name: name for name in _SAME_NAMED_INTRINSICS.split()} | {
    "absf": "fabs",
    "powf": "pow",
    "roundeven": "nearbyint",
}


def binary(b: Builder, name: str, x: Node, y: Node) -> Node:
    return (floats if x.type.is_float else integers).binary(b, name, x, y)


def _elementwise(t: Translator, op: mlir.Operation, rule: Rule) -> list[Value]:
    if any(isinstance(v.type, mlir.MemRefType | mlir.UnrankedMemRefType) for v in op.operands):
        raise CgraError(f"'{op.name}' on memrefs is not supported")
    inputs = [as_vector(value) for value in t.values(op.operands)]

    def element(position: int, at: Sequence[Index]) -> Node:
        outcome = rule(t, *(vector.at(at) for vector in inputs))
        return outcome[position] if isinstance(outcome, tuple) else outcome

    return [recipe(t, result, partial(element, n), *inputs) for n, result in enumerate(op.results)]


def _register(rules: dict[str, Rule]) -> None:
    for name, rule in rules.items():
        handles(name)(partial(_elementwise, rule=rule))


def _named(function: Callable[..., Node], name: str) -> Rule:
    return lambda b, *operands: function(b, name, *operands)


def _absolute(b: Builder, x: Node) -> Node:
    return binary(b, "maxsi", x, binary(b, "subi", b.constant(x.type, 0), x))


def _add_with_carry(b: Builder, x: Node, y: Node) -> tuple[Node, Node]:
    total = binary(b, "addi", x, y)
    return total, integers.compare(b, "lt", total, x, signed=False)


def _magnitude_is(predicate: str) -> Rule:
    return lambda b, x: floats.compare(
        b, predicate, floats.intrinsic(b, "fabs", x), b.constant(x.type, math.inf)
    )


def _reciprocal_root(b: Builder, x: Node) -> Node:
    return binary(b, "divf", b.constant(x.type, 1), floats.intrinsic(b, "sqrt", x))


def _integer_power(b: Builder, x: Node, exponent: Node) -> Node:
    if not isinstance(exponent, Constant) or exponent.value < 0:
        raise CgraError("'math.ipowi' is supported for constant exponents of 0 or more")
    result: Node = b.constant(x.type, 1)
    for bit in f"{exponent.value:b}":
        result = binary(b, "muli", result, result)
        result = binary(b, "muli", result, x) if bit == "1" else result
    return result


def _index_name(name: str) -> str:
    """`divs` for `divsi`, `add` for `addi`."""
    return f"index.{name.removesuffix('i')}"


_register({f"arith.{n}": _named(binary, n) for n in integers.BINARY_NAMES + floats.BINARY_NAMES})
_register({_index_name(name): _named(binary, name) for name in integers.BINARY_NAMES})
_register({f"math.{name}": _named(floats.intrinsic, tir) for name, tir in _INTRINSICS.items()})
_register({f"math.{n}": _named(integers.count_bits, n) for n in ("ctpop", "ctlz", "cttz")})
_register(
    {
        "arith.addui_extended": _add_with_carry,
        "arith.mulsi_extended": partial(integers.full_product, signed=True),
        "arith.mului_extended": partial(integers.full_product, signed=False),
        "arith.negf": lambda b, x: binary(b, "mulf", x, b.constant(x.type, -1)),
        "arith.select": integers.select,
        "math.absi": _absolute,
        "math.clampf": lambda b, x, low, high: binary(
            b, "maximumf", binary(b, "minimumf", x, high), low
        ),
        "math.fpowi": lambda b, x, n: floats.intrinsic(
            b, "pow", x, floats.from_integer(b, n, x.type, signed=True)
        ),
        "math.ipowi": _integer_power,
        "math.isfinite": _magnitude_is("olt"),
        "math.isinf": _magnitude_is("oeq"),
        "math.isnan": floats.is_nan,
        "math.round": floats.round_half_away,
        "math.rsqrt": _reciprocal_root,
        "vector.fma": lambda b, x, y, z: floats.intrinsic(b, "fma", x, y, z),
    }
)


def _change_signedness(b: Builder, x: Node, to: ScalarType) -> Node:
    if x.type != to:
        raise CgraError(f"a conversion cast from {x.type.dtype} to {to.dtype} has no meaning")
    return x


_sign_extend, _zero_extend = (partial(integers.resize, signed=signed) for signed in (True, False))
_CASTS: dict[str, Callable[[Builder, Node, ScalarType], Node]] = {
    "arith.bitcast": floats.bitcast,
    "arith.extf": integers.convert,
    "arith.extsi": _sign_extend,
    "arith.extui": _zero_extend,
    "arith.fptosi": partial(floats.to_integer, signed=True),
    "arith.fptoui": partial(floats.to_integer, signed=False),
    "arith.index_cast": _sign_extend,
    "arith.index_castui": _zero_extend,
    "arith.sitofp": partial(floats.from_integer, signed=True),
    "arith.truncf": integers.convert,
    "arith.trunci": _sign_extend,
    "arith.uitofp": partial(floats.from_integer, signed=False),
    "builtin.unrealized_conversion_cast": _change_signedness,
    "index.casts": _sign_extend,
    "index.castu": _zero_extend,
}


@handles(*_CASTS)
def _cast(t: Translator, op: mlir.Operation) -> list[Value]:
    shapes = [shape_of(value.type) for value in (*op.operands, *op.results)]
    if len(op.operands) != 1 or len(op.results) != 1 or shapes[0] != shapes[1]:
        raise CgraError(f"'{op.name}' is supported from one value to one of the same shape")
    if "roundingmode" in op.attributes and op.attributes["roundingmode"].value != 0:
        raise CgraError("the only supported rounding mode is to_nearest_even")
    convert, to = _CASTS[op.name], element_type(op.result.type).signless
    return _elementwise(t, op, lambda b, x: convert(b, x, to))


def integer_predicate(op: mlir.Operation) -> str:
    if op.name == "index.cmp":
        return str(op.attributes["pred"]).rstrip(">").replace("<", " ").split()[-1]
    return _INTEGER_PREDICATES.split()[op.attributes["predicate"].value]


@handles("arith.cmpi", "index.cmp")
def _compare_integers(t: Translator, op: mlir.Operation) -> list[Value]:
    predicate = integer_predicate(op)
    relation: Any = predicate[-2:]
    signed = not predicate.startswith("u")
    return _elementwise(t, op, lambda b, x, y: integers.compare(b, relation, x, y, signed))


@handles("arith.cmpf")
def _compare_floats(t: Translator, op: mlir.Operation) -> list[Value]:
    predicate = _FLOAT_PREDICATES.split()[op.attributes["predicate"].value]
    return _elementwise(t, op, _named(floats.compare, predicate))


@handles("arith.constant", "index.constant", "index.bool.constant", "llvm.mlir.constant")
def _constant(t: Translator, op: mlir.Operation) -> Value:
    given, value = op.result.type, op.attributes["value"]
    scalar = element_type(given).signless
    if isinstance(value, mlir.IntegerAttr | mlir.FloatAttr | mlir.BoolAttr):
        return _splat(t, op, t.constant(scalar, value.value))
    if not isinstance(given, mlir.VectorType):
        raise CgraError(f"a constant of type {given} is not supported")
    shape_of(given)
    if isinstance(value, mlir.DenseElementsAttr) and value.is_splat:
        return _splat(t, op, t.constant(scalar, value.get_splat_value().value))
    if value not in t.statics:
        t.statics[value] = static_storage(t, t.name_of(op.result, "constant"), given, value)
        t.statics[value].is_constant = True
    view = View.whole(t.statics[value])
    return recipe(t, op.result, lambda at: view.load(t, at))


@handles("llvm.mlir.undef", "llvm.mlir.poison", "llvm.mlir.zero", "ub.poison")
def _undefined(t: Translator, op: mlir.Operation) -> Value:
    if isinstance(op.result.type, mlir.MemRefType):
        raise CgraError("an undefined memref is not supported")
    return _splat(t, op, t.constant(element_type(op.result.type).signless, 0))


def _splat(t: Translator, op: mlir.Operation, value: Node) -> Value:
    return recipe(t, op.result, lambda _: value)


@handles("affine.apply", "affine.min", "affine.max")
def _apply(t: Translator, op: mlir.Operation) -> Node:
    results = apply_map(t, op.attributes["map"], t.indices(op.operands))
    return t.value_of(extreme(t, maximum if op.name == "affine.max" else minimum, results))


def extreme(b: Builder, choose: Callable[[Index, Index], Index], values: Sequence[Index]) -> Index:
    if not values:
        raise CgraError("the map has no results")
    return reduce(lambda left, right: b.bounded(choose(left, right)), values)


@handles("affine.delinearize_index")
def _delinearize(t: Translator, op: mlir.Operation) -> list[Value]:
    offset, *dynamic = op.operands
    basis = t.mixed(op.attributes["static_basis"], dynamic)
    # The outermost size never matters, and may be absent.
    inner = basis[len(basis) - len(op.results) + 1 :]
    return [t.value_of(index) for index in delinearize(t[offset].form, [ONE + 1, *inner])]


@handles("affine.linearize_index")
def _linearize(t: Translator, op: mlir.Operation) -> Node:
    indices, dynamic = operand_groups(op)
    basis = [ONE, *t.mixed(op.attributes["static_basis"], dynamic)][-len(indices) :]
    return t.value_of(linearize(t.indices(indices), row_major_strides(basis)))
