"""Parsing a file with upstream MLIR, and picking the part that the entry function needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from iree.compiler import ir as mlir

from tvm_cgra.errors import CgraError, Location
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.lowering import lower
from tvm_cgra.import_mlir.source import Source
from tvm_cgra.import_mlir.symbols import FUNCTIONS, operations_in, symbol_name, symbols_in
from tvm_cgra.import_mlir.trial import failure_of

_MODULES = ("builtin.module", "gpu.module")
_C_SOURCE = re.compile(r"^\s*(#\s*include\b|(void|int|float|double|static)\s+\w+.*[({;])", re.M)
_MESSAGE_LENGTH = 300


@dataclass(frozen=True)
class Module:
    """An entry function and the symbols it reaches, free of tensors and linalg."""

    source: Source
    root: mlir.Module
    entry: mlir.Operation
    symbols: dict[str, mlir.Operation]
    tensor_flow: frozenset[Location | None]
    """Where loops and branches yielded tensors and no memrefs: what they yield may be copied."""


def load(source: Source, entry: str | None) -> Module:
    # MLIR recurses on its input and trusts it in places, so some files kill the process.
    failure = failure_of(lambda: _print(_load(source, entry)))
    if failure:
        raise CgraError(
            f"MLIR {failure} on {source.filename}: look for an expression, attribute or type "
            "that is nested thousands deep, or for a malformed operation"
        )
    return _load(source, entry)


def place_of(location: mlir.Location, source: Source) -> Location | None:
    if location.is_a_file() and location.start_line > 0:
        return Location(source.filename, location.start_line, location.start_col)
    return None


def _print(module: Module) -> None:
    """Aliases can name a type of astronomical size, which a message might later quote."""
    module.root.operation.get_asm(large_elements_limit=16, use_local_scope=True)


def _load(source: Source, entry_name: str | None) -> Module:
    context = mlir.Context()
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    try:
        root = mlir.Module.parse(source.without_locations().encode(errors="replace"), context)
        entry = _choose_entry(root.operation, entry_name, source)
        scope, name = entry.parent, symbol_name(entry)
        reached = _CallGraph(scope, source).reached_from(entry)
        tensor_flow = frozenset(
            place_of(op.location, source) for op in reached if _yields_tensors(op)
        )
        lower(scope, entry, reached)
    except mlir.MLIRError as error:
        raise _diagnosis(error, source) from None
    except UnicodeDecodeError:
        raise CgraError(f"{source.filename} has a name that is not UTF-8") from None
    symbols = symbols_in(scope)
    return Module(source, root, symbols[name], symbols, tensor_flow)


def _yields_tensors(op: mlir.Operation) -> bool:
    if op.name not in ("scf.for", "scf.if"):
        return False
    kinds = {type(result.type) for result in op.results}
    return mlir.RankedTensorType in kinds and mlir.MemRefType not in kinds


def _diagnosis(error: mlir.MLIRError, source: Source) -> CgraError:
    if not error.error_diagnostics:
        return CgraError(f"{source.filename}: {error.message}")
    first = error.error_diagnostics[0]
    message = first.message.split("\n")[0][:_MESSAGE_LENGTH]
    unknown = re.search(r"custom op '([^']*)'", message)
    if _C_SOURCE.search(source.text[:4096]):
        message = "this looks like C, not MLIR; a front end such as Polygeist translates it"
    elif unknown and message.startswith("Dialect"):
        dialect = unknown[1].partition(".")[0]
        message = f"unknown dialect '{dialect}' in '{unknown[1]}'; lower it with its own tools"
    elif unknown and "is unknown" in message:
        message = f"unknown operation '{unknown[1]}'"
        if "." not in unknown[1]:
            message += ": obsolete syntax? Today's names have a dialect, as in 'func.func'"
        elif re.fullmatch(r"linalg\.\w*matmul_transpose_[ab]", unknown[1]):
            message += ": obsolete syntax; today's matmul takes indexing_maps instead"
    elif message.startswith("redefinition") and "// -----" in source.text:
        message += ": this file holds several inputs; give one part between its '// -----' lines"
    elif message == "op was not bufferized":
        message = "upstream MLIR cannot bufferise this operation; lower it to linalg first"
    elif "output_shape" in message:
        message += ": expand_shape without it is obsolete syntax"
    elif source.has_open_brace:
        message += " (a '{' is never closed: is the file truncated?)"
    return CgraError(message, place_of(first.location, source))


def _definitions(scope: mlir.Operation) -> Iterator[mlir.Operation]:
    for op in operations_in(scope.regions[0].blocks[0]):
        if op.name in _MODULES:
            yield from _definitions(op)
        elif op.name in FUNCTIONS and len(op.regions[0].blocks):
            yield op


def _choose_entry(root: mlir.Operation, name: str | None, source: Source) -> mlir.Operation:
    functions = list(_definitions(root))
    if not functions:
        raise CgraError(f"{source.filename} defines no func.func")
    if name is None:
        public = [f for f in functions if str(f.attributes.get("sym_visibility")) != '"private"']
        functions = candidates = public or functions
        problem = "has several functions; choose one with --entry"
    else:
        candidates = [f for f in functions if symbol_name(f) == name.removeprefix("@")]
        problem = f"has {len(candidates) or 'no'} functions named '{name}'; it defines"
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(map(symbol_name, functions[:20])) + (", ..." if functions[20:] else "")
    raise CgraError(f"{source.filename} {problem}: {names}")


class _CallGraph:
    """Finds what a function reaches, and refuses it unless inlining all of that is affordable."""

    def __init__(self, scope: mlir.Operation, source: Source) -> None:
        self._symbols = symbols_in(scope)
        self._source = source
        self._active: list[str] = []
        self._sizes: dict[str, int] = {}
        self._reached: list[mlir.Operation] = []

    def reached_from(self, function: mlir.Operation) -> list[mlir.Operation]:
        self._size_of_function(function, function, 0)
        return self._reached

    def _size_of_function(self, function: mlir.Operation, call: mlir.Operation, depth: int) -> int:
        name = symbol_name(function)
        if name in self._active:
            cycle = " -> ".join([*self._active[self._active.index(name) :], name])
            raise self._refusal(f"recursion is not supported: {cycle}", call)
        if name not in self._sizes:
            self._active.append(name)
            self._sizes[name] = self._size(function, depth)
            self._active.pop()
        return self._sizes[name]

    def _size(self, op: mlir.Operation, depth: int) -> int:
        self._reached.append(op)
        if depth > limits.NESTING_DEPTH + 1:
            raise self._refusal(TOO_DEEP, op)
        size = 1
        if op.name == "func.call":
            size += self._size_of_function(self._symbols[op.attributes["callee"].value], op, depth)
        for region in op.regions:
            for block in region.blocks:
                for inner in operations_in(block):
                    size += self._size(inner, depth + 1)
                    if size > limits.OPERATIONS:
                        raise self._refusal(TOO_LONG, inner)
        return size

    def _refusal(self, message: str, op: mlir.Operation) -> CgraError:
        return CgraError(message, place_of(op.location, self._source))


TOO_DEEP = f"loops, conditions and calls are nested deeper than the limit of {limits.NESTING_DEPTH}"
TOO_LONG = (
    f"with its calls inlined, the function passes the limit of {limits.OPERATIONS} operations"
)
