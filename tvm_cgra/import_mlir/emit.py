"""Writing a placed program as TensorIR."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from typing import Any

from tvm import ir, s_tir, tirx

from tvm_cgra.errors import Location
from tvm_cgra.import_mlir.index import (
    Apply,
    Atom,
    Index,
    linearize,
    low_word,
    row_major_strides,
    within,
)
from tvm_cgra.import_mlir.placement import place
from tvm_cgra.import_mlir.program import (
    Block,
    Branch,
    Comparison,
    Computed,
    Constant,
    IndexValue,
    Load,
    Loop,
    Node,
    Program,
    Storage,
    Store,
    Variable,
)
from tvm_cgra.import_mlir.scalar_type import I32, I64, ScalarType
from tvm_cgra.ir.build import is_nothing, sequence
from tvm_cgra.ir.visit import dtype_of

RELATIONS = {
    "eq": tirx.EQ,
    "ne": tirx.NE,
    "lt": tirx.LT,
    "le": tirx.LE,
    "gt": tirx.GT,
    "ge": tirx.GE,
}
_OPERATORS = {
    "floordiv": tirx.FloorDiv,
    "floormod": tirx.FloorMod,
    "truncdiv": tirx.Div,
    "truncmod": tirx.Mod,
    "min": tirx.Min,
    "max": tirx.Max,
}


def cast(dtype: str, value: ir.Expr) -> ir.Expr:
    return value if dtype_of(value) == dtype else tirx.Cast(dtype, value)


def span_of(location: Location | None) -> ir.Span | None:
    if location is None:
        return None
    name = ir.SourceName(location.file.encode(errors="replace").decode())
    return ir.Span(name, location.line, location.line, location.column, location.column)


class Emitter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._placement = place(program)
        self._values: dict[Node, ir.Expr] = {}
        self.buffers: dict[Storage, tirx.Var] = {}
        self._flatten_reshaped_temporaries()

    def root_block(self) -> tirx.Stmt:
        body = self._block(self._program.body)
        owned = [b for s, b in self.buffers.items() if s.role in ("temporary", "register")]
        return s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body, None, owned))

    def buffer(self, storage: Storage) -> tirx.Var:
        if storage not in self.buffers:
            self.buffers[storage] = tirx.decl_buffer(
                [self._index(size) for size in storage.shape],
                storage.type.dtype,
                storage.name,
                strides=[self._index(stride) for stride in storage.strides or ()],
                elem_offset=self._index(storage.offset),
                scope="local" if storage.role == "register" else "global",
                span=span_of(storage.location),
                layout=None,
            )
        return self.buffers[storage]

    def _flatten_reshaped_temporaries(self) -> None:
        """Make a buffer of our own flat where that rids its subscripts of divisions."""
        accesses: dict[Storage, list[Load | Store]] = defaultdict(list)
        for item in self._placement.live:
            if isinstance(item, Load | Store) and item.storage.role in ("temporary", "static"):
                accesses[item.storage].append(item)
        for storage, items in accesses.items():
            before = sum(_divisions(index) for item in items for index in item.indices)
            if not before:
                continue
            strides = row_major_strides(storage.shape)
            offsets = [linearize(item.indices, strides) for item in items]
            if sum(map(_divisions, offsets)) < before:
                storage.shape = (strides[0] * storage.shape[0],)
                for item, offset in zip(items, offsets, strict=True):
                    item.indices = (offset,)

    def _block(self, block: Block) -> tirx.Stmt:
        live = [item for item in block.items if item in self._placement.live]
        return sequence([stmt for item in live if (stmt := self._item(item)) is not None])

    def _item(self, item: Node | Store | Loop | Branch) -> tirx.Stmt | None:
        if isinstance(item, Node):
            return self._define(item)
        span = span_of(item.point.location)
        match item:
            case Store():
                if self._stores_what_is_there(item):
                    return None
                indices = [self._index(index) for index in item.indices]
                value = cast(item.storage.type.dtype, self._values[item.value])
                return tirx.BufferStore(self.buffer(item.storage), value, indices, span)
            case Loop():
                start, extent = self._index(item.start), self._index(item.stop - item.start)
                body = self._block(item.body)
                serial = tirx.ForKind.SERIAL
                loop = tirx.For(item.counter.var, start, extent, serial, body, span=span)
                return None if is_nothing(body) else loop
            case Branch():
                then, otherwise = self._block(item.then), self._block(item.otherwise)
                condition = self._values[item.condition]
                if is_nothing(otherwise):
                    otherwise = None
                return tirx.IfThenElse(condition, then, otherwise, span)

    def _stores_what_is_there(self, store: Store) -> bool:
        value = store.value
        return (
            isinstance(value, Load)
            and value not in self._placement.kept
            and (value.storage, value.indices) == (store.storage, store.indices)
        )

    def _define(self, node: Node) -> tirx.Stmt | None:
        value = self._values[node] = self._expression(node)
        if node not in self._placement.kept:
            return None
        name = f"value{len(self.buffers)}"
        register = self.buffer(Storage(name, node.type, (), "register", node.point.location))
        self._values[node] = tirx.BufferLoad(register, [])
        return tirx.BufferStore(register, value, [], span_of(node.point.location))

    def _expression(self, node: Node) -> ir.Expr:
        match node:
            case Constant() if node.type.is_float:
                return tirx.FloatImm(node.type.dtype, node.value)
            case Constant():
                value = abs(node.value) if node.type.bits == 1 else node.value
                return tirx.IntImm(node.type.dtype, value)
            case Computed():
                return node.build(*(self._values[operand] for operand in node.operands))
            case IndexValue():
                return self._index(node.form, I32 if node.type.bits == 32 else I64)
            case Comparison():
                return RELATIONS[node.relation](*self._exactly(node.left, node.right))
            case Load():
                indices = [self._index(index) for index in node.indices]
                return tirx.BufferLoad(self.buffer(node.storage), indices)
        raise TypeError(node)

    def _exactly(self, *indices: Index) -> list[ir.Expr]:
        """Operands whose whole values matter, in 32 bits where those suffice."""
        narrow = all(within(index.usual_range, I32.range) for index in indices)
        return [self._index(index, I32 if narrow else I64) for index in indices]

    def _index(self, index: Index, width: ScalarType = I32) -> ir.Expr:
        """The low bits of `index`."""
        if width is I32:
            index = low_word(index)
        result: Any = None
        terms = sorted(index.terms, key=lambda term: term[1] < 0)
        for atoms, coefficient in [*terms, ((), index.offset)]:
            coefficient = width.wrap(coefficient)
            subtract = result is not None and width.range[0] < coefficient < 0
            magnitude = -coefficient if subtract else coefficient
            factors = [cast(width.dtype, self._atom(atom)) for atom in atoms]
            if magnitude != 1 or not factors:
                factors.append(tirx.IntImm(width.dtype, magnitude))
            term = reduce(tirx.Mul, factors)
            if result is None:
                result = term
            elif coefficient:
                result = (tirx.Sub if subtract else tirx.Add)(result, term)
        return result

    def _atom(self, atom: Atom) -> ir.Expr:
        match atom:
            case Variable():
                return atom.var
            case Node():
                return self._values[atom]
            case Apply("wrap32", (operand,)):
                return self._index(operand)
            case Apply():
                return _OPERATORS[atom.operator](*self._exactly(*atom.operands))
        raise TypeError(atom)


def _divisions(index: Index) -> int:
    return sum(isinstance(atom, Apply) for atom in index.atoms())
