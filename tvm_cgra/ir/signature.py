"""What each parameter of a PrimFunc is to its callers.

The facts ride in the function's attributes, so they survive schedules and passes. A function
without them, as TVMScript and TE make it, has the parameters `arg0`, `arg1`, ...
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx
from tvm.runtime import tensor

from tvm_cgra.ir.visit import dtype_of, is_buffer

_KEYS = "cgra.parameter_keys"
_STATIC_DATA = "cgra.static_data"
_BOUND = "cgra.bound_arguments"


@dataclass(frozen=True, eq=False)
class Parameter:
    """One scalar or buffer of a function."""

    var: tirx.Var
    key: str
    """`argN` for the source's Nth argument, `resultN` for a buffer that receives its Nth returned
    value, and any other unique name for static data."""
    static_data: bytes | None = None
    """The first contents, little-endian, of a buffer that the program owns and callers never see,
    such as a global or a bitstream."""

    @property
    def is_buffer(self) -> bool:
        return is_buffer(self.var)

    @property
    def is_result(self) -> bool:
        return self.static_data is None and self.key.startswith("result")

    @property
    def dtype(self) -> str:
        return dtype_of(self.var)

    @property
    def shape(self) -> tuple[ir.Expr, ...]:
        return tuple(self.var.ty.shape) if self.is_buffer else ()


def parameters_of(func: tirx.PrimFunc) -> list[Parameter]:
    keys = func.attrs.get(_KEYS) or [f"arg{index}" for index in range(len(func.params))]
    data = func.attrs.get(_STATIC_DATA) or {}
    return [
        Parameter(var, str(key), data[key].numpy().tobytes() if key in data else None)
        for var, key in zip(func.params, keys, strict=True)
    ]


def with_parameters(func: tirx.PrimFunc, parameters: Sequence[Parameter]) -> tirx.PrimFunc:
    """`func` with another list of parameters."""
    data = {
        parameter.key: tensor(np.frombuffer(parameter.static_data, np.uint8).copy())
        for parameter in parameters
        if parameter.static_data is not None
    }
    variables = [parameter.var for parameter in parameters]
    changed = tirx.PrimFunc(variables, func.body, func.ret_type, func.attrs, func.span)
    return changed.with_attr({_KEYS: [p.key for p in parameters], _STATIC_DATA: data})


def name_of(func: tirx.PrimFunc) -> str:
    return str(func.attrs.get("global_symbol") or "main")


def with_bound_arguments(func: tirx.PrimFunc, values: Mapping[str, float]) -> tirx.PrimFunc:
    """`func`, remembering by key the source's arguments that were fixed and left out."""
    return func.with_attr(_BOUND, json.dumps(values)) if values else func


def bound_arguments(func: tirx.PrimFunc) -> dict[str, float]:
    return json.loads(str(func.attrs.get(_BOUND) or "{}"))
