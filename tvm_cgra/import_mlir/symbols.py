"""Finding the operations and symbols of parsed MLIR."""

from __future__ import annotations

from iree.compiler import ir as mlir

FUNCTIONS = ("func.func", "gpu.func")


def symbol_name(op: mlir.Operation) -> str:
    return op.attributes["sym_name"].value_bytes.decode(errors="replace")


def operations_in(block: mlir.Block) -> list[mlir.Operation]:
    return [op.operation for op in block.operations]


def symbols_in(scope: mlir.Operation) -> dict[str, mlir.Operation]:
    ops = operations_in(scope.regions[0].blocks[0])
    return {
        symbol_name(op): op
        for op in ops
        if isinstance(op.attributes.get("sym_name"), mlir.StringAttr)
    }
