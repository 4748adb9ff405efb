"""The entry function's boundary: its arguments, the values bound to them, and its results."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from iree.compiler import ir as mlir
from ml_dtypes import bfloat16
from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import ops  # noqa: F401  (registers the handlers)
from tvm_cgra.import_mlir.bounds import check_bounds
from tvm_cgra.import_mlir.builder import USUAL_SIZE, check_addressable
from tvm_cgra.import_mlir.constants import static_bytes
from tvm_cgra.import_mlir.emit import Emitter, span_of
from tvm_cgra.import_mlir.index import ONE, ZERO, Index, linearize, row_major_strides
from tvm_cgra.import_mlir.integers import normalize
from tvm_cgra.import_mlir.module import Module, place_of
from tvm_cgra.import_mlir.program import Constant, Storage, Variable
from tvm_cgra.import_mlir.scalar_type import I32, INDEX, ScalarType, element_type, scalar_type
from tvm_cgra.import_mlir.sizes import depends_only_on_parameters
from tvm_cgra.import_mlir.symbols import operations_in, symbol_name
from tvm_cgra.import_mlir.translator import Translator, Value
from tvm_cgra.import_mlir.vectors import Vector, as_vector, materialize, shape_of
from tvm_cgra.import_mlir.views import View, copy, has_identity_layout
from tvm_cgra.ir.signature import Parameter, with_bound_arguments, with_parameters

Bindings = Mapping[str, float | str]


def import_function(module: Module, bind: Bindings) -> tirx.PrimFunc:
    t = Translator(module)
    place = place_of(module.entry.location, module.source)
    try:
        parameters, fixed = _translate(t, bind)
    except CgraError as error:
        error.location = error.location or t.location or place
        raise
    check_bounds(t.program.accesses)
    emitter = Emitter(t.program)
    body = emitter.root_block()
    statics = [storage for storage in emitter.buffers if storage.role == "static"]
    signature = [
        Parameter(given.var if isinstance(given, Variable) else emitter.buffer(given), key)
        for key, given in parameters.items()
    ] + [
        Parameter(emitter.buffer(storage), f"global{number}", data)
        for number, (storage, data) in enumerate(zip(statics, static_bytes(statics), strict=True))
    ]
    attrs = {"global_symbol": symbol_name(module.entry), "s_tir": True}
    func = tirx.PrimFunc([], body, span=span_of(place)).with_attr(attrs)
    func = with_parameters(func, signature)
    return with_bound_arguments(func, fixed) if fixed else func


def _translate(
    t: Translator, bind: Bindings
) -> tuple[dict[str, Variable | Storage], dict[str, float]]:
    """Translate the entry function; returns its parameters and bound arguments by key."""
    source, region = t.module.source, t.module.entry.regions[0]
    arguments = list(region.blocks[0].arguments)
    names = [source.name_at(place_of(argument.location, source)) for argument in arguments]
    bound = _by_position(bind, names)
    parameters: dict[str, Variable | Storage] = {}
    fixed: dict[str, float] = {}
    values: list[Value] = []
    for position, argument in enumerate(arguments):
        t.location = place_of(argument.location, source)
        key = f"arg{position}"
        name = t.name_of(argument, key)
        if position in bound:
            values.append(_bound_value(t, name, argument.type, bound[position]))
            fixed[key] = abs(values[-1].value) if values[-1].type.bits == 1 else values[-1].value
        else:
            parameters[key], value = _argument(t, name, argument)
            values.append(value)
    t.location = place_of(t.module.entry.location, source)
    results = t.run_region(region, values)
    t.location = place_of(operations_in(list(region.blocks)[-1])[-1].location, source)
    for position, value in enumerate(results):
        declared = t.module.entry.attributes["function_type"].value.results[position]
        parameters[f"result{position}"] = _result(t, f"result{position}", declared, value)
    return parameters, fixed


def _by_position(bind: Bindings, names: list[str | None]) -> dict[int, float | str]:
    positions = {f"arg{position}": position for position in range(len(names))}
    positions |= {name: position for position, name in enumerate(names) if name}
    bound = {}
    for name, value in bind.items():
        position = positions.get(name.removeprefix("%"))
        if position is None:
            known = ", ".join(n or f"arg{position}" for position, n in enumerate(names[:30]))
            raise CgraError(f"cannot bind '{name}': the arguments are {known or 'none'}")
        if position in bound:
            raise CgraError(f"cannot bind '{name}': argument {position} is bound twice")
        bound[position] = value
    return bound


def _bound_value(t: Translator, name: str, given: mlir.Type, value: float | str) -> Constant:
    if isinstance(given, mlir.ShapedType):
        raise CgraError(f"cannot bind {name}: it is a {given}, and only scalars can be bound")
    scalar, text = scalar_type(given).signless, str(value).lower()
    text = {"true": "1", "false": "0"}.get(text, text)
    try:
        number = float(text) if scalar.is_float else int(text, 16 if "0x" in text else 10)
    except ValueError:
        raise CgraError(f"cannot bind {name} to '{value}': it is an {given}") from None
    if scalar.is_float:
        with np.errstate(over="ignore"):
            rounded = np.array(number).astype(bfloat16 if scalar.kind == "bfloat" else scalar.dtype)
        return t.constant(scalar, float(rounded))
    if not scalar.range[0] <= number < 1 << scalar.bits:
        raise CgraError(f"cannot bind {name} to {number}: it does not fit in {given}")
    return t.constant(scalar, number)


def _argument(t: Translator, name: str, argument: mlir.Value) -> tuple[Variable | Storage, Value]:
    given = argument.type
    if isinstance(given, mlir.MemRefType):
        storage = _memref_argument(t, name, given)
        return storage, View.whole(storage)
    if isinstance(given, mlir.VectorType):
        view = View.whole(t.storage(name, element_type(given), shape_of(given), "argument"))
        return view.storage, materialize(t, argument, lambda at: view.load(t, at))
    scalar = scalar_type(given)
    if scalar == INDEX:
        variable = Variable(name, "int32", I32.range)
        return variable, t.value_of(Index.of(variable))
    variable = Variable(name, scalar.dtype, scalar.range)
    form = Index.of(variable) if _is_signed_integer(scalar) else None
    return variable, normalize(t, t.compute(scalar, lambda: variable.var, form=form))


def _is_signed_integer(scalar: ScalarType) -> bool:
    return scalar.kind == "int" and scalar.bits > 1 and not scalar.is_odd


def _memref_argument(t: Translator, name: str, given: mlir.MemRefType) -> Storage:
    def size(value: int, label: str) -> Index:
        if not mlir.ShapedType.is_dynamic_size(value):
            return Index.of(value)
        variable = Variable(f"{name}_{label}", "int32", (0, I32.range[1]))
        variable.usual_range = (0, USUAL_SIZE)
        return Index.of(variable)

    shape = [size(value, f"dim{axis}") for axis, value in enumerate(given.shape)]
    storage = t.storage(name, element_type(given), shape, "argument")
    if has_identity_layout(given):
        return storage
    try:
        static_strides, offset = given.get_strides_and_offset()
    except RuntimeError:
        raise CgraError(f"the layout of {name} is not strided: {given.layout}") from None
    strides = [size(value, f"stride{axis}") for axis, value in enumerate(static_strides)]
    storage.offset = size(offset, "offset")
    if any(part.range[0] < 0 for part in [*strides, storage.offset]):
        raise CgraError(f"the layout of {name} has a negative stride or offset: {given.layout}")
    last = storage.offset + linearize([size - 1 for size in shape], strides)
    reach = max(part.range[0] for part in [last + 1, *strides])
    check_addressable(name, storage.type, reach)
    compact = zip(shape, strides, row_major_strides(shape), strict=True)
    if storage.offset != ZERO or any(size != ONE and a != b for size, a, b in compact):
        storage.strides = tuple(strides)
    return storage


def _result(t: Translator, name: str, declared: mlir.Type, value: Value) -> Storage:
    if not isinstance(value, View):
        vector: Vector = as_vector(value)
        storage = t.storage(name, element_type(declared), vector.shape, "result")
        with t.each_element(vector.shape) as at:
            t.store(storage, at, vector.at(at))
        return storage
    if not all(map(depends_only_on_parameters, value.shape)):
        raise CgraError(f"the shape of {name} must follow from the function's scalars and sizes")
    if value.is_whole and value.storage.role in ("temporary", "register"):
        value.storage.role, value.storage.name = "result", name
        return value.storage
    storage = t.storage(name, value.storage.type, value.shape, "result")
    copy(t, value, View.whole(storage))
    return storage
