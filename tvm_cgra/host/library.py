"""Shared libraries that `tvm.runtime.load_module` loads and numpy arrays call."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import ir, tirx
from tvm.support import cc

from tvm_cgra.errors import CgraError
from tvm_cgra.host import elements
from tvm_cgra.host.arguments import Inputs, Outputs, bind_arguments, size_variables
from tvm_cgra.host.blocks import lower_blocks
from tvm_cgra.host.buffers import with_params
from tvm_cgra.host.carriers import use_carrier_types
from tvm_cgra.host.llvm import build_module, declare_at, lower_for_llvm
from tvm_cgra.host.scalars import ScalarType, cast, literal, scalar_type, type_of
from tvm_cgra.ir.build import sequence
from tvm_cgra.ir.signature import Parameter, name_of, parameters_of
from tvm_cgra.ir.visit import dtype_of
from tvm_cgra.output import write_file

_PREFIX = "tvm_cgra_"


def export_library(func: tirx.PrimFunc, path: str | os.PathLike[str]) -> None:
    """Write `func`, compiled for this machine, as a shared library.

    The library's function has the name of `func`, and takes its arguments and then its results.
    Arrays may have any alignment; bfloat16 ones are passed as uint16, and int4 ones as int8.
    """
    if cc.get_cc() is None:
        raise CgraError(f"linking {path} needs a C compiler: install gcc or clang, or set CC")
    func = _with_wide_scalars(lower_blocks(func))
    parameters = parameters_of(func)
    # Replacing 4-bit elements first keeps them a byte each, as numpy has them.
    lowered = lower_for_llvm(use_carrier_types(func), fast=True)
    module = build_module(_entry(func, lowered), opt_level=3)
    with tempfile.TemporaryDirectory() as folder:
        data, library = Path(folder, "data.c"), Path(folder, "library.so")
        definitions = [
            _definition(n, p) for n, p in enumerate(parameters) if p.static_data is not None
        ]
        data.write_text("".join(definitions))
        try:
            module.export_library(str(library), addons=[str(data)])
        except (OSError, RuntimeError) as error:
            raise CgraError(f"the C compiler could not link {path}: {error}") from None
        write_file(path, library.read_bytes())


def run_library(func: tirx.PrimFunc, path: str | os.PathLike[str], inputs: Inputs) -> Outputs:
    """Like `run`, but with the library that `export_library` wrote for `func`."""
    arguments = bind_arguments(func, inputs, allow_flat=False)
    arrays = arguments.arrays()
    passed = [p for p in parameters_of(func) if p.static_data is None]
    values = [_numpy_argument(parameter, arrays[parameter.key]) for parameter in passed]
    # A copy is loaded afresh, even if `path` was loaded before, and so has its first static data.
    with tempfile.TemporaryDirectory() as folder:
        module = tvm.runtime.load_module(str(shutil.copy(path, Path(folder, "library.so"))))
    module[name_of(func)](*values)
    return {
        p.key: elements.reread(type_of(p.var), value, arrays[p.key].dtype).copy()
        for p, value in zip(passed, values, strict=True)
        if p.is_buffer
    }


def _numpy_argument(parameter: Parameter, array: np.ndarray) -> Any:
    kind = type_of(parameter.var)
    if parameter.is_buffer:
        return elements.reread(kind, array, np.dtype(_passed_type(kind)))
    if kind.is_float or kind.name == "bool":
        return array.item()
    return scalar_type("int64").wrap(kind.wrap(int(array)))


def _passed_type(kind: ScalarType) -> str:
    return kind.name if kind.name == "float16" else kind.carrier


def _with_wide_scalars(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func` taking a Python number for each scalar of a type that C lacks."""
    params, conversions = [], []
    for parameter in parameters_of(func):
        var, kind = parameter.var, type_of(parameter.var)
        if not parameter.is_buffer and kind.carrier != kind.name:
            var = tirx.Var(var.name, "float64" if kind.is_float else "int64")
            conversions.append(tirx.Bind(parameter.var, tirx.Cast(kind.name, var)))
        params.append(var)
    return with_params(func, params, sequence([*conversions, func.body]))


def _entry(func: tirx.PrimFunc, lowered: tirx.PrimFunc) -> tirx.PrimFunc:
    """`lowered` behind parameters whose shapes and types TVM checks at each call."""
    params, scalars, buffers = [], [], []
    parameters = parameters_of(func)
    # numpy points at an array's first element, so run-time offsets are zero.
    offsets = {parameter.var.ty.elem_offset for parameter in parameters if parameter.is_buffer}
    for var in size_variables(func):
        if var in offsets:
            scalars.append(tirx.Bind(var, literal(dtype_of(var), 0)))
    for number, (parameter, inner) in enumerate(zip(parameters, lowered.params, strict=True)):
        if parameter.static_data is not None:
            buffers.append(declare_at(inner, tirx.call_extern("uint64", f"{_PREFIX}data{number}")))
        elif parameter.is_buffer:
            params.append(_outer_buffer(parameter))
            buffers.append(declare_at(inner, _start_of_memory(params[-1], parameter.var)))
        else:
            params.append(inner)
    entry = tirx.PrimFunc(params, sequence([*scalars, *buffers, lowered.body]))
    return entry.with_attr("global_symbol", name_of(func))


def _outer_buffer(parameter: Parameter) -> tirx.Var:
    layout, dtype = parameter.var.ty, _passed_type(type_of(parameter.var))
    return tirx.decl_buffer(
        layout.shape, dtype, parameter.key, strides=layout.strides, data_alignment=1, layout=None
    )


def _start_of_memory(outer: tirx.Var, declared: tirx.Var) -> ir.Expr:
    size = np.dtype(dtype_of(outer)).itemsize
    skipped = cast("uint64", declared.ty.elem_offset * size)
    return tirx.Sub(tirx.reinterpret("uint64", tirx.buffer_data(outer)), skipped)


def _definition(number: int, parameter: Parameter) -> str:
    """C that holds a parameter's static data, and a function that gives its address."""
    kind, data = type_of(parameter.var), parameter.static_data or b""
    if kind.is_packed:
        data = elements.from_memory(kind, elements.numpy_type(kind), data, 2 * len(data)).tobytes()
    values = ",".join(map(str, data or [0]))
    return (
        f"__attribute__((aligned(16))) static unsigned char data{number}[] = {{{values}}};\n"
        '#ifdef __cplusplus\nextern "C"\n#endif\n'
        '__attribute__((visibility("hidden")))\n'
        f"unsigned long long {_PREFIX}data{number}(void) "
        f"{{ return (unsigned long long)data{number}; }}\n"
    )
