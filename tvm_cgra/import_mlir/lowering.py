"""Upstream MLIR's passes that take tensors and linalg to memrefs and loops."""

from __future__ import annotations

import re

from iree.compiler import ir as mlir
from iree.compiler.passmanager import PassManager

from tvm_cgra.import_mlir.symbols import FUNCTIONS, operations_in, symbol_name, symbols_in

_LOWER_TENSORS = (
    "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map allow-return-allocs-from-loops}"
)
_LOWER_PACKS = "func.func(iree-codegen-decompose-pack-unpack-ops{use-only-reshapes})"
_REDUCES = re.compile("reduction|mat|mmt4d|contract|dot")
_LOWER_LINALG = "convert-linalg-to-loops"


def lower(scope: mlir.Operation, entry: mlir.Operation, reached: list[mlir.Operation]) -> None:
    """Turn tensors into memrefs and linalg into loops. These passes keep source lines."""
    values = [value for op in reached for value in (*op.operands, *op.results)]
    arguments = list(entry.regions[0].blocks[0].arguments)
    passes = []
    if any(op.name in ("linalg.pack", "linalg.unpack") for op in reached):
        passes.append(_LOWER_PACKS)
    if any(isinstance(value.type, mlir.RankedTensorType) for value in values + arguments):
        _protect_tensor_arguments(entry, arguments)
        passes.append(_LOWER_TENSORS)
    if not passes and not any(op.name.startswith("linalg.") for op in reached):
        return
    needed = {symbol_name(op) for op in reached if op.name in FUNCTIONS}
    for op in operations_in(scope.regions[0].blocks[0]):
        is_needed = op.name in FUNCTIONS and symbol_name(op) in needed
        if not is_needed and op.name != "memref.global" and not len(op.results):
            op.erase()
    PassManager.parse(f"any({','.join(passes)})", scope.context).run(scope)
    # Upstream would fold a constant of equal elements into the loops, and leave no matrix product.
    operands = _constants_reduced_over(scope)
    for constant in operands:
        del constant.attributes["constant"]
    PassManager.parse(f"any({_LOWER_LINALG})", scope.context).run(scope)
    for constant in operands:
        constant.attributes["constant"] = mlir.UnitAttr.get(scope.context)


def _constants_reduced_over(scope: mlir.Operation) -> list[mlir.Operation]:
    """The constant globals that a linalg operation with a reduction reads, maybe through views."""
    names: set[str | None] = set()

    def note(op: mlir.Operation) -> mlir.WalkResult:
        kinds = str(op.attributes.get("iterator_types"))
        if op.name.startswith("linalg.") and _REDUCES.search(op.name + kinds):
            names.update(map(_global_behind, op.operands))
        return mlir.WalkResult.ADVANCE

    scope.walk(note)
    return [
        op
        for name, op in symbols_in(scope).items()
        if name in names and "constant" in op.attributes
    ]


def _global_behind(value: mlir.Value) -> str | None:
    while isinstance(value, mlir.OpResult) and len(value.owner.operands):
        value = value.owner.operands[0]
    is_global = (
        isinstance(value, mlir.OpResult) and value.owner.operation.name == "memref.get_global"
    )
    return value.owner.attributes["name"].value if is_global else None


def _protect_tensor_arguments(entry: mlir.Operation, arguments: list[mlir.Value]) -> None:
    with entry.context:
        read_only = {"bufferization.writable": mlir.BoolAttr.get(False)}
        entry.attributes["arg_attrs"] = mlir.ArrayAttr.get(
            [
                mlir.DictAttr.get(read_only if isinstance(a.type, mlir.RankedTensorType) else {})
                for a in arguments
            ]
        )
