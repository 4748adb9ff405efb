"""Appending values and statements to a program."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from tvm_cgra.errors import CgraError, Location
from tvm_cgra.import_mlir import limits
from tvm_cgra.import_mlir.index import (
    ONE,
    ZERO,
    Apply,
    Index,
    Range,
    difference_range,
    low_word,
    wrap32,
)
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
    Point,
    Program,
    Relation,
    Role,
    Storage,
    Store,
    Variable,
)
from tvm_cgra.import_mlir.scalar_type import BOOL, I32, INDEX, ScalarType

LARGEST_INDEX = 64
"""The atoms in an index. A larger one becomes an opaque value, which keeps growth linear."""
USUAL_SIZE = 1 << 24

_N = TypeVar("_N", bound=Node)


class Builder:
    def __init__(self) -> None:
        self.program = Program()
        self.block = self.program.body
        self.location: Location | None = None
        self._time = 0

    def now(self) -> Point:
        self._time += 1
        return Point(self.block, self._time, self.location)

    def define(self, node: _N) -> _N:
        node.point = self.now()
        self.program.nodes.append(node)
        self.block.items.append(node)
        return node

    def constant(self, scalar: ScalarType, value: float) -> Constant:
        return self.define(Constant(scalar, value))

    def compute(
        self,
        scalar: ScalarType,
        build: Callable[..., Any],
        *operands: Node,
        form: Index | None = None,
    ) -> Node:
        if form is not None and form.size > LARGEST_INDEX:
            form = None
        return self.define(Computed(scalar, build, operands, form))

    def bounded(self, index: Index) -> Index:
        """`index`, in a form of limited size."""
        if index.size <= LARGEST_INDEX:
            return index
        return Index.of(self.define(IndexValue(INDEX, index)))

    def value_of(self, index: Index, scalar: ScalarType = INDEX) -> Node:
        """`index` as data of 32 or 64 bits."""
        index = self.bounded(wrap32(index) if scalar.bits == 32 else index)
        if index.constant is not None:
            return self.constant(scalar, index.constant)
        return self.define(IndexValue(scalar, index))

    def compare(self, relation: Relation, left: Index, right: Index) -> Node:
        low, high = difference_range(left, right)
        signs = {-1: low < 0, 0: low <= 0 <= high, 1: high > 0}
        outcomes = {sign in _SIGNS[relation] for sign, possible in signs.items() if possible}
        if len(outcomes) == 1:
            return self.constant(BOOL, outcomes.pop())
        return self.define(Comparison(relation, left, right))

    def storage(self, name: str, scalar: ScalarType, shape: Sequence[Index], role: Role) -> Storage:
        if len(shape) > limits.RANK:
            raise CgraError(f"{name} has rank {len(shape)}; the limit is {limits.RANK}")
        sizes = [size.constant for size in shape if size.constant is not None]
        if min(sizes, default=0) < 0:
            raise CgraError(f"{name} has the negative size {min(sizes)}")
        check_addressable(name, scalar, math.prod(max(size, 1) for size in sizes))
        return Storage(name, scalar, tuple(shape), role, self.location)

    def load(self, storage: Storage, indices: Sequence[Index] = ()) -> Load:
        return self.define(Load(storage, indices))

    def store(self, storage: Storage, indices: Sequence[Index], value: Node) -> None:
        statement = Store(self.now(), storage, tuple(indices), value)
        self.program.stores.append(statement)
        self.block.items.append(statement)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        block.end = self.now().time
        self.block = outer

    @contextmanager
    def loop(self, name: str, start: Index, stop: Index) -> Iterator[Index]:
        """Build the body of a loop; yields its counter."""
        for bound in (start, stop):
            if bound.range[0] > I32.range[1] or bound.range[1] < I32.range[0]:
                raise CgraError(f"the loop bound {bound.range[0]} does not fit in 32 bits")
        _note_sizes(stop - start)
        counter = Variable(name, "int32", _counted(start.range, stop.range))
        counter.usual_range = _counted(start.usual_range, stop.usual_range)
        counter.loop = loop = Loop(self.now(), counter, start, stop, Block(self.block))
        loop.body.owner = loop
        self.block.items.append(loop)
        with self.inside(loop.body):
            yield Index.of(counter)

    @contextmanager
    def each_element(self, shape: Sequence[Index]) -> Iterator[list[Index]]:
        """Build the body of a nest over `shape`, with no loops for its unit dimensions."""
        with ExitStack() as nest:
            yield [
                ZERO if size == ONE else nest.enter_context(self.loop(f"e{axis}", ZERO, size))
                for axis, size in enumerate(shape)
            ]

    def branch(self, condition: Node) -> Branch:
        """An `if` whose blocks are to be filled with `inside`."""
        branch = Branch(self.now(), condition, Block(self.block), Block(self.block))
        branch.then.owner = branch.otherwise.owner = branch
        self.block.items.append(branch)
        return branch

    def when(self, condition: Node, build: Callable[[], None]) -> None:
        if not isinstance(condition, Constant):
            with self.inside(self.branch(condition).then):
                build()
        elif condition.value:
            build()


_SIGNS = {"eq": (0,), "ne": (-1, 1), "lt": (-1,), "le": (-1, 0), "gt": (1,), "ge": (0, 1)}


def check_addressable(name: str, scalar: ScalarType, elements: int) -> None:
    size = (elements * scalar.stored_bits + 7) // 8
    if size > limits.BUFFER_BYTES or elements > I32.range[1]:
        raise CgraError(
            f"{name} has {elements} elements in {size} bytes, which is past the 32-bit address "
            "space (under 4 GiB and 2^31 elements)"
        )


def _counted(start: Range, stop: Range) -> Range:
    low = max(start[0], I32.range[0])
    return low, max(low, min(stop[1], I32.range[1]) - 1)


def _note_sizes(trips: Index) -> None:
    """A 32-bit parameter that a trip count grows with is a size, and so is not huge."""
    for atom in low_word(trips).atoms():
        if isinstance(atom, Apply) and atom.operator in ("floordiv", "truncdiv"):
            _note_sizes(atom.operands[0])
        elif isinstance(atom, Variable) and atom.loop is None and atom.range == I32.range:
            atom.usual_range = (-USUAL_SIZE, USUAL_SIZE)
