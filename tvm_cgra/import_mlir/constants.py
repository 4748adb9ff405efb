"""The contents of dense attributes."""

from __future__ import annotations

import math
import re

import ml_dtypes
import numpy as np
from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.index import Index
from tvm_cgra.import_mlir.program import Storage
from tvm_cgra.import_mlir.scalar_type import ScalarType, element_type
from tvm_cgra.import_mlir.source import Source
from tvm_cgra.import_mlir.translator import Translator


def static_storage(
    t: Translator, name: str, shaped: mlir.Type, attribute: mlir.Attribute | None
) -> Storage:
    """A new buffer that starts as `attribute`, or as zeros."""
    scalar, shape = element_type(shaped), shaped.shape
    storage = t.storage(name, scalar, [Index.of(size) for size in shape], "static")
    if attribute is None:
        values = np.zeros((), _numpy_type(scalar))
    else:
        values = _elements(attribute, scalar, t.module.source)
    if values.size not in (1, math.prod(shape)):
        raise CgraError(f"{name} needs {math.prod(shape)} elements, but has {values.size}")
    # A splat stays one element, with strides of 0.
    storage.contents = np.broadcast_to(values.reshape(shape if values.size != 1 else ()), shape)
    return storage


def static_bytes(storages: list[Storage]) -> list[bytes]:
    """The first contents of each storage as they lie in memory."""
    size = 0
    for storage in storages:
        size += storage.contents.nbytes
        if size > limits.STATIC_DATA_BYTES:
            raise CgraError(
                f"with {storage.name}, globals and constants take {size} bytes; "
                f"the limit is {limits.STATIC_DATA_BYTES >> 20} MiB",
                storage.location,
            )
    return [_packed(s.contents) if s.type.bits == 4 else s.contents.tobytes() for s in storages]


def _packed(values: np.ndarray) -> bytes:
    nibbles = np.append(values.astype(np.uint8) & 15, np.zeros(values.size % 2, np.uint8))
    return (nibbles[0::2] | nibbles[1::2] << 4).tobytes()


def _numpy_type(scalar: ScalarType) -> np.dtype:
    if scalar.kind == "bfloat":
        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype("bool" if scalar.bits == 1 else scalar.native.dtype)


def _elements(attribute: mlir.Attribute, scalar: ScalarType, source: Source) -> np.ndarray:
    dtype = _numpy_type(scalar)
    if isinstance(attribute, mlir.DenseElementsAttr):
        if attribute.is_splat:
            return np.array(attribute.get_splat_value().value).astype(dtype)
        if scalar.kind != "bfloat" and scalar.bits in (1, scalar.native.bits):
            return np.array(attribute).astype(dtype)
    # The bindings expose no other kind of data, so it is read from the printed attribute.
    kind, _, rest = str(attribute).partition("<")
    body = rest.rpartition("> : ")[0]
    if kind == "dense_resource":
        data = source.resource(body.strip('"'))
        if data is None:
            raise CgraError(f"the file lacks the data of dense_resource<{body}>")
    elif kind != "dense":
        raise CgraError(f"{kind[:40]} constants are not supported; use dense or dense_resource")
    elif body.startswith('"0x'):
        data = bytes.fromhex(body[3:-1])
    else:
        return np.array([_literal(text, dtype) for text in re.findall(r"[^][, ]+", body)], dtype)
    values = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    spare = scalar.native.bits - scalar.bits
    return values << spare >> spare if spare and scalar.bits > 1 else values


def _literal(text: str, dtype: np.dtype) -> object:
    if dtype.kind in "iu":
        return int(text)
    return np.uint16(int(text, 16)).view(dtype) if text.startswith("0x") else float(text)
