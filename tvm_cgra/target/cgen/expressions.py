"""Expressions as C.

They come from `host.exact_arithmetic`, so each node is the plain C operator. TVM's own C back end
is not used: it needs passes that run the simplifier, which undoes exact arithmetic, and it has no
way to give a buffer a section, an aliasing type or a place in a pool short of editing its text.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import operator_of, type_of
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all, is_buffer, location_of, substitute
from tvm_cgra.target.cgen.names import MATH_FUNCTIONS, Names
from tvm_cgra.target.cgen.prelude import Prelude, c_type


class Binding(enum.IntEnum):
    """How tightly an operator holds its operands, as far as readers and -Wparentheses know."""

    CONDITIONAL = enum.auto()
    LOGICAL = enum.auto()
    BITWISE = enum.auto()
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    UNARY = enum.auto()


_OPERATORS = {
    tirx.Add: ("+", Binding.SUM),
    tirx.Sub: ("-", Binding.SUM),
    tirx.Mul: ("*", Binding.PRODUCT),
    tirx.Div: ("/", Binding.PRODUCT),
    tirx.Mod: ("%", Binding.PRODUCT),
    tirx.LShift: ("<<", Binding.BITWISE),
    tirx.RShift: (">>", Binding.BITWISE),
    tirx.BitwiseAnd: ("&", Binding.BITWISE),
    tirx.BitwiseOr: ("|", Binding.BITWISE),
    tirx.BitwiseXor: ("^", Binding.BITWISE),
    tirx.EQ: ("==", Binding.COMPARISON),
    tirx.NE: ("!=", Binding.COMPARISON),
    tirx.LT: ("<", Binding.COMPARISON),
    tirx.LE: ("<=", Binding.COMPARISON),
    tirx.GT: (">", Binding.COMPARISON),
    tirx.GE: (">=", Binding.COMPARISON),
    tirx.And: ("&&", Binding.LOGICAL),
    tirx.Or: ("||", Binding.LOGICAL),
}
# The loosest operator that may stand bare on the left and on the right of each.
_OPERANDS = {
    Binding.LOGICAL: (Binding.COMPARISON, Binding.COMPARISON),
    Binding.BITWISE: (Binding.UNARY, Binding.UNARY),
    Binding.COMPARISON: (Binding.SUM, Binding.SUM),
    Binding.SUM: (Binding.SUM, Binding.PRODUCT),
    Binding.PRODUCT: (Binding.PRODUCT, Binding.UNARY),
}
_HELPERS = {tirx.Min: "min", tirx.Max: "max", tirx.FloorDiv: "floordiv", tirx.FloorMod: "floormod"}
_INTEGER_SUFFIXES = {"uint32": "u", "int64": "ll", "uint64": "ull"}
_LIBM_NAMES = {"round": "nearbyint"}


@dataclass(frozen=True)
class Code:
    text: str
    binding: Binding = Binding.UNARY

    def within(self, binding: Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class ExpressionPrinter:
    def __init__(self, prelude: Prelude, names: Names) -> None:
        self.prelude = prelude
        self.names = names
        self.ranges = Ranges()
        self.locals: dict[tirx.Var, int | None] = {}
        """The lengths of the buffers that are local variables. Those of length 1 are scalars."""

    def __call__(self, expr: ir.Expr) -> str:
        return self.code(expr).text

    def element(self, buffer: tirx.Var, position: ir.Expr, *, is_read: bool = True) -> str:
        is_only_set = buffer in self.locals and not is_read
        name = self.names[buffer] if is_only_set else self.names.read(buffer)
        return name if self.locals.get(buffer) == 1 else f"{name}[{self(position)}]"

    def code(self, expr: ir.Expr) -> Code:
        if type(expr) in _OPERATORS:
            return self._infix(type(expr), expr.a, expr.b)
        match expr:
            case tirx.Var():
                return Code(self.names.read(expr))
            case tirx.IntImm():
                return Code(integer_literal(int(expr.value), dtype_of(expr)))
            case tirx.FloatImm():
                return Code(float_literal(float(expr.value), dtype_of(expr)))
            case ir.TensorLoad():
                return Code(self.element(expr.source, expr.indices[0]))
            case tirx.Cast() if dtype_of(expr) == "bool":
                return Code(f"{self.code(expr.value).within(Binding.SUM)} != 0", Binding.COMPARISON)
            case tirx.Cast():
                return self._cast(expr)
            case tirx.Not():
                return Code(f"!{self._unary(expr.a)}", Binding.COMPARISON)
            case tirx.BitwiseNot():
                return Code(f"~{self._unary(expr.a)}")
            case tirx.Select():
                return self._conditional(expr.condition, expr.true_value, expr.false_value)
            case tirx.FloorDiv() | tirx.FloorMod():
                return self._floor_division(expr)
            case tirx.Min() | tirx.Max():
                return self._helper(_HELPERS[type(expr)], dtype_of(expr), expr.a, expr.b)
            case tirx.Let():
                return self._let(expr)
            case ir.Call():
                return self._call(expr)
        raise unsupported(type(expr).__name__, expr)

    def _unary(self, expr: ir.Expr) -> str:
        return self.code(expr).within(Binding.UNARY)

    def _cast(self, cast: tirx.Cast) -> Code:
        kind, value = type_of(cast), cast.value
        # Between integers, only the low bits of the last type matter.
        while isinstance(value, tirx.Cast) and type_of(value).bits >= kind.bits:
            if any(type_of(part).is_float for part in (cast, value, value.value)):
                break
            value = value.value
        if type_of(value) == kind:
            return self.code(value)
        return Code(f"({c_type(kind.name)}){self._unary(value)}")

    def _infix(self, operation: type, left: ir.Expr, right: ir.Expr) -> Code:
        symbol, binding = _OPERATORS[operation]
        on_left, on_right = _OPERANDS[binding]
        if binding == Binding.LOGICAL and type(left) is operation:
            on_left = binding
        text = f"{self.code(left).within(on_left)} {symbol} {self.code(right).within(on_right)}"
        return Code(text, binding)

    def _conditional(self, *parts: ir.Expr) -> Code:
        condition, then, otherwise = (self.code(part).within(Binding.LOGICAL) for part in parts)
        return Code(f"{condition} ? {then} : {otherwise}", Binding.CONDITIONAL)

    def _floor_division(self, expr: ir.Expr) -> Code:
        is_quotient, divisor = isinstance(expr, tirx.FloorDiv), constant_of(expr.b)
        if divisor is not None and divisor & (divisor - 1) == 0:
            text = f">> {divisor.bit_length() - 1}" if is_quotient else f"& {divisor - 1}"
            return Code(f"{self._unary(expr.a)} {text}", Binding.BITWISE)
        if self.ranges.of(expr.a)[0] >= 0:
            return self._infix(tirx.Div if is_quotient else tirx.Mod, expr.a, expr.b)
        return self._helper(_HELPERS[type(expr)], dtype_of(expr), expr.a, expr.b)

    def _helper(self, name: str, dtype: str, *args: ir.Expr) -> Code:
        return self._apply(self.prelude.helper(name, dtype, dtype_of(args[0])), *args)

    def _apply(self, function: str, *args: ir.Expr) -> Code:
        return Code(f"{function}({', '.join(map(self, args))})")

    def _let(self, let: tirx.Let) -> Code:
        """A call of an inline function, as C has no variables inside an expression."""
        values: dict[tirx.Var, ir.Expr] = {}
        body = let
        while isinstance(body, tirx.Let) and values.keys().isdisjoint(
            find_all(body.value, tirx.Var)
        ):
            values[body.var], body = body.value, body.body
        bound = {*values, *(inner.var for inner in find_all(body, tirx.Let))}
        free = [var for var in dict.fromkeys(find_all(body, tirx.Var)) if var not in bound]
        if any(map(is_buffer, free)):
            return self.code(substitute(let.body, {let.var: let.value}))
        values |= {var: var for var in free}
        inner = ExpressionPrinter(self.prelude, Names())
        parameters = {inner.names.declare(var): dtype_of(var) for var in values}
        result = inner(body)
        unused = [name for name in parameters if not inner.names.was_read(name)]
        function = self.prelude.function(dtype_of(let), parameters, result, unused)
        return self._apply(function, *values.values())

    def _call(self, call: ir.Call) -> Code:
        name, args = operator_of(call), list(call.args)
        match name:
            case "call_extern" | "call_pure_extern":
                return self._extern(call, str(args[0].value), args[1:])
            case "address_of":
                return Code(f"&{self(args[0])}")
            case "if_then_else":
                return self._conditional(*args)
            case "likely":
                return self.code(args[0])
            case "large_uint_imm":
                return Code(integer_literal(int(args[1]) << 32 | int(args[0]), dtype_of(call)))
            case "isnan":
                return Code(f"__builtin_isnan({self(args[0])}) != 0", Binding.COMPARISON)
            case "reinterpret" | "popcount" | "clz" | "rsqrt" | "sigmoid":
                return self._helper(name, dtype_of(call), *args)
        if name not in MATH_FUNCTIONS or not type_of(call).is_float:
            raise unsupported(f"the operation {name or call.op}", call)
        suffix = "f" if dtype_of(call) == "float32" else ""
        return self._apply(f"__builtin_{_LIBM_NAMES.get(name, name)}{suffix}", *args)

    def _extern(self, call: ir.Call, name: str, args: list[ir.Expr]) -> Code:
        match name:
            case "cgra_address":
                return self._apply(self.prelude.macro("CGRA_ADDRESS"), *args)
            case "cgra_read" | "cgra_write":
                address = constant_of(args[0])
                register = self(args[0]) if address is None else self.prelude.register(address)
                operands = ", ".join([register, *map(self, args[1:])])
                return Code(f"{self.prelude.macro(name.upper())}({operands})")
        if name not in MATH_FUNCTIONS and name.removesuffix("f") not in MATH_FUNCTIONS:
            raise unsupported(f"a call of the external function {name!r}", call)
        return self._apply(f"__builtin_{name}", *args)


def unsupported(what: str, node: ir.Node) -> CgraError:
    return CgraError(f"{what} cannot be written as C for the device", location_of(node))


def integer_literal(value: int, dtype: str) -> str:
    if dtype == "bool":
        return "true" if value else "false"
    if dtype in ("int32", "int64") and value == -(1 << (int(dtype[3:]) - 1)):
        return f"{dtype.upper()}_MIN"
    is_mask = value > 0xFFFF and dtype.startswith("u")
    return (f"{value:#x}" if is_mask else str(value)) + _INTEGER_SUFFIXES.get(dtype, "")


def float_literal(value: float, dtype: str) -> str:
    suffix = "f" if dtype == "float32" else ""
    with np.errstate(over="ignore"):
        number = np.dtype(dtype).type(value)
    if math.isfinite(number):
        return f"{number!s}{suffix}"
    sign = "-" if math.copysign(1, value) < 0 else ""
    return (
        f'{sign}__builtin_nan{suffix}("")'
        if math.isnan(value)
        else f"{sign}__builtin_inf{suffix}()"
    )
