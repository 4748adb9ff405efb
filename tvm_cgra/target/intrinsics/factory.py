"""The one factory that makes a `TensorIntrin` of any resolved row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tvm import s_tir, tirx

from tvm_cgra.errors import ScheduleError
from tvm_cgra.target.intrinsics.packed import emulate
from tvm_cgra.target.intrinsics.tile import Matrix, product_nest, tile_function
from tvm_cgra.target.legality import Intrinsic
from tvm_cgra.target.legality.rows import dtype_holding
from tvm_cgra.target.plan import TILE


@dataclass(frozen=True)
class Form:
    """How a buffer holds one matrix. `tensorize` matches each of these facts exactly."""

    dtype: str | None = None
    """The buffer's type, where the block casts it to the row's: `int8` read as `uint8`."""
    scope: str = "global"
    transposed: bool = False


_PLAIN = Form()


def intrinsic_name(
    intrinsic: Intrinsic,
    k: int | None = None,
    *,
    a: Form = _PLAIN,
    b: Form = _PLAIN,
    c: Form = _PLAIN,
) -> str:
    """Register `C[m, n] += A[m, k] * B[k, n]` on first use, and return its name for `tensorize`.

    The loops to tensorize are i, j, k, in that order, without those of extent 1. The matrices
    are the last two dimensions of their buffers, at any offset and strides. `k` may be left out
    where the row fixes it.
    """
    depth = intrinsic.k if k is None else k
    if depth is None or depth < 1 or intrinsic.k not in (None, depth):
        wanted = intrinsic.k or "a constant of 1 or more"
        raise ScheduleError(f"K is {k}, but {intrinsic.name} takes {wanted}")
    if c.dtype not in (None, intrinsic.accumulator):
        raise ScheduleError(f"C is {c.dtype}, but {intrinsic.name} takes {intrinsic.accumulator}")
    operands = {
        "A": ((intrinsic.m, depth), dtype_holding(intrinsic.a), a),
        "B": ((depth, intrinsic.n), dtype_holding(intrinsic.b), b),
        "C": ((intrinsic.m, intrinsic.n), intrinsic.accumulator, c),
    }
    name = intrinsic.name if intrinsic.k else f"{intrinsic.name}_k{depth}"
    name += "".join(_suffix(label, dtype, form) for label, (_, dtype, form) in operands.items())

    if s_tir.TensorIntrin.get(name, allow_missing=True) is None:

        def function(body: Callable[[Matrix, Matrix, Matrix], tirx.Stmt]) -> tirx.PrimFunc:
            left, right, result = (_matrix(label, *operand) for label, operand in operands.items())
            return tile_function(left, right, result, body(left, right, result))

        if intrinsic.subgroup is None:
            marks = {TILE: intrinsic.name}
            implementation = function(partial(product_nest, intrinsic.name, annotations=marks))
        else:
            implementation = function(partial(emulate, intrinsic))
        s_tir.TensorIntrin.register(name, function(partial(product_nest, "update")), implementation)
    return name


def _suffix(label: str, dtype: str, form: Form) -> str:
    facts = [
        form.dtype not in (None, dtype) and form.dtype,
        form.scope != _PLAIN.scope and form.scope,
        form.transposed and "transposed",
    ]
    spelled = [fact for fact in facts if fact]
    return "_".join(["", label, *spelled]) if spelled else ""


def _matrix(label: str, shape: tuple[int, int], element: str, form: Form) -> Matrix:
    buffer = tirx.decl_buffer(
        shape[::-1] if form.transposed else shape,
        form.dtype or element,
        label,
        strides=[tirx.Var(f"{label}_stride{axis}", "int32") for axis in range(2)],
        scope=form.scope,
        data_alignment=1,
        offset_factor=1,
        layout=None,
    )
    return Matrix(buffer, element, form.transposed)
