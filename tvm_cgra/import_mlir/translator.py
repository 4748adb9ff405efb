"""Walking MLIR operations, each through the handler registered for its name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.builder import Builder
from tvm_cgra.import_mlir.index import Index
from tvm_cgra.import_mlir.module import TOO_DEEP, TOO_LONG, Module, place_of
from tvm_cgra.import_mlir.program import Storage
from tvm_cgra.import_mlir.symbols import operations_in

Value = Any
"""What an SSA value stands for: a `Node`, a `View` or a `Vector`, as its MLIR type says."""
Handler = Callable[["Translator", mlir.Operation], Value | list[Value] | None]

HANDLERS: dict[str, Handler] = {}

_DYNAMIC = -(1 << 63)


def handles(*names: str) -> Callable[[Handler], Handler]:
    """Register a function that translates operations and returns their results."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Translator(Builder):
    """A builder that knows what each SSA value stands for."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module
        self.statics: dict[object, Storage] = {}
        self.origins: dict[mlir.Value, mlir.Value] = {}
        """For memrefs that loops and branches yield, the value each is known to be."""
        self.masks: dict[mlir.Operation, Value] = {}
        """For each operation inside a `vector.mask`, the mask."""
        self._values: dict[mlir.Value, Value] = {}
        self._depth = 0
        self._operations = 0

    def __getitem__(self, value: mlir.Value) -> Value:
        if value not in self._values:
            raise CgraError("an operand is defined outside the function")
        return self._values[value]

    def values(self, values: Iterable[mlir.Value]) -> list[Value]:
        return [self[value] for value in values]

    def indices(self, values: Iterable[mlir.Value]) -> list[Index]:
        return [self[value].form for value in values]

    def mixed(self, static: Iterable[int], dynamic: Iterable[mlir.Value]) -> list[Index]:
        """A list of constants whose gaps are filled from operands."""
        rest = iter(self.indices(dynamic))
        return [next(rest) if size == _DYNAMIC else Index.of(size) for size in static]

    def name_of(self, value: mlir.Value, default: str) -> str:
        """The source's name for `value`, unless it is a mere number."""
        name = self.module.source.name_at(place_of(value.location, self.module.source))
        return default if name is None or name[0].isdigit() else name

    def bind(self, names: Iterable[mlir.Value], values: Sequence[Value]) -> None:
        self._values.update(zip(names, values, strict=True))

    def run_region(self, region: mlir.Region, arguments: Sequence[Value] = ()) -> list[Value]:
        """Translate a region; returns the operands of its terminator."""
        if len(region.blocks) > 1:
            raise CgraError("unstructured control flow (cf.br) is not supported; use scf loops")
        return self.values(self.run_block(region.blocks[0], arguments).operands)

    def run_block(self, block: mlir.Block, arguments: Sequence[Value]) -> mlir.Operation:
        """Translate all of a block but its terminator, which is returned."""
        self._depth += 1
        if self._depth > limits.NESTING_DEPTH + 1:
            raise CgraError(TOO_DEEP)
        self.bind(block.arguments, arguments)
        *body, terminator = operations_in(block)
        for op in body:
            self.run(op)
        self._depth -= 1
        if terminator.name not in _TERMINATORS:
            place = place_of(terminator.location, self.module.source)
            raise CgraError(_unsupported(terminator), place)
        return terminator

    def run(self, op: mlir.Operation) -> None:
        outer = self.location
        self.location = place_of(op.location, self.module.source) or outer
        try:
            self._operations += 1
            # Lowering linalg multiplies the operations that were counted in the source.
            if self._operations > 4 * limits.OPERATIONS:
                raise CgraError(TOO_LONG)
            if op.name not in HANDLERS:
                raise CgraError(_unsupported(op))
            results = HANDLERS[op.name](self, op)
        except CgraError as error:
            error.location = error.location or self.location
            raise
        if results is not None:
            self.bind(op.results, results if isinstance(results, list) else [results])
        self.location = outer


_TERMINATORS = {
    "affine.yield",
    "func.return",
    "gpu.return",
    "memref.alloca_scope.return",
    "scf.condition",
    "scf.forall.in_parallel",
    "scf.reduce",
    "scf.reduce.return",
    "scf.yield",
    "vector.yield",
}


def _unsupported(op: mlir.Operation) -> str:
    dialect = op.name.partition(".")[0]
    if any(name.startswith(f"{dialect}.") for name in HANDLERS) or dialect in ("linalg", "tensor"):
        return f"the operation '{op.name}' is not supported"
    return f"the dialect '{dialect}' of '{op.name}' is not supported; lower it with its own tools"


def operand_groups(op: mlir.Operation) -> list[list[mlir.Value]]:
    """The operands of an operation that has several lists of them."""
    rest = iter(op.operands)
    return [[next(rest) for _ in range(size)] for size in op.attributes["operandSegmentSizes"]]


def integers(op: mlir.Operation, name: str) -> list[int]:
    """An attribute that lists integers, in any of MLIR's ways."""
    return [getattr(item, "value", item) for item in op.attributes[name]]


def keyword(op: mlir.Operation, name: str) -> str:
    """The case of an enumeration such as `#vector.kind<add>`."""
    return str(op.attributes[name]).partition("<")[2].rstrip(">")
