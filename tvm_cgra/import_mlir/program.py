"""The form between MLIR and TensorIR: stores, loops and branches over a graph of values.

Every value remembers where it was defined, so that `placement` can tell whether computing it
at its uses instead gives the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tvm import tirx

from tvm_cgra.errors import Location
from tvm_cgra.import_mlir.index import Index, Range, Symbol
from tvm_cgra.import_mlir.scalar_type import BOOL, ScalarType

Role = Literal["argument", "result", "static", "temporary", "register"]
Relation = Literal["eq", "ne", "lt", "le", "gt", "ge"]


class Variable(Symbol):
    """A scalar parameter, a run-time size, or the counter of a loop."""

    def __init__(self, name: str, dtype: str, values: Range) -> None:
        super().__init__(values)
        self.var = tirx.Var(name, dtype)
        self.loop: Loop | None = None


@dataclass(eq=False)
class Storage:
    """A buffer that is no view of another."""

    name: str
    type: ScalarType
    shape: tuple[Index, ...]
    role: Role
    location: Location | None
    strides: tuple[Index, ...] | None = None
    """With `offset`, the layout of an argument that is not compact and row-major."""
    offset: Index = field(default_factory=Index)
    contents: Any = None
    """The first contents of static storage, as a numpy array."""
    is_padded: bool = False
    """Whether `shape` only bounds the sizes that the source allocates."""
    is_constant: bool = False
    is_printed: bool = False
    is_carried: bool = False
    """Whether this holds a loop's scalar, and is read only on entering or leaving the body."""

    @property
    def alias_class(self) -> object:
        """Equal for storages that may overlap."""
        return "arguments" if self.role == "argument" else self


@dataclass(eq=False)
class Block:
    parent: Block | None = None
    owner: Loop | Branch | None = None
    items: list[Node | Statement] = field(default_factory=list)
    end: int = 0
    """The time by which all of the block has been built."""

    def enclosing(self) -> Iterator[Block]:
        """This block and those around it, without the function's body."""
        block = self
        while block.parent is not None:
            yield block
            block = block.parent


@dataclass(frozen=True)
class Point:
    """A place in the program. Time orders places as the text does."""

    block: Block
    time: int
    location: Location | None


def nodes_in(indices: Sequence[Index]) -> list[Node]:
    return [symbol for index in indices for symbol in index.symbols() if isinstance(symbol, Node)]


class Node(Symbol):
    """A scalar value."""

    point: Point

    def __init__(self, scalar: ScalarType, form: Index | None = None) -> None:
        super().__init__(scalar.range)
        self.type = scalar
        self._form = form

    @property
    def form(self) -> Index:
        """The signed value of an integer, for use in subscripts and bounds."""
        return Index.of(self) if self._form is None else self._form

    def inputs(self) -> list[Node]:
        return []


class Constant(Node):
    def __init__(self, scalar: ScalarType, value: float) -> None:
        self.value: Any = float(value) if scalar.is_float else scalar.wrap(int(value))
        super().__init__(scalar, None if scalar.is_float else Index.of(int(self.value)))


class Computed(Node):
    """`build` applied to the TensorIR of the operands."""

    def __init__(
        self,
        scalar: ScalarType,
        build: Callable[..., Any],
        operands: Sequence[Node],
        form: Index | None = None,
    ) -> None:
        super().__init__(scalar, form)
        self.build, self.operands = build, list(operands)

    def inputs(self) -> list[Node]:
        return self.operands


class IndexValue(Node):
    """An index used as data."""

    def __init__(self, scalar: ScalarType, index: Index) -> None:
        super().__init__(scalar, index)
        self.range = self.usual_range = index.range

    def inputs(self) -> list[Node]:
        return nodes_in([self.form])


class Comparison(Node):
    def __init__(self, relation: Relation, left: Index, right: Index) -> None:
        super().__init__(BOOL)
        self.relation, self.left, self.right = relation, left, right

    def inputs(self) -> list[Node]:
        return nodes_in([self.left, self.right])


@dataclass(frozen=True)
class Original:
    """The element from which a temporary's element was copied, and when."""

    storage: Storage
    indices: tuple[Index, ...]
    copied: Point


class Load(Node):
    def __init__(
        self, storage: Storage, indices: Sequence[Index], original: Original | None = None
    ) -> None:
        super().__init__(storage.type)
        self.storage, self.indices, self.original = storage, tuple(indices), original

    def inputs(self) -> list[Node]:
        return nodes_in(self.indices)


@dataclass(eq=False)
class Store:
    point: Point
    storage: Storage
    indices: tuple[Index, ...]
    value: Node

    def inputs(self) -> list[Node]:
        return [self.value, *nodes_in(self.indices)]


@dataclass(eq=False)
class Loop:
    """Counts from `start` up to `stop` in steps of 1."""

    point: Point
    counter: Variable
    start: Index
    stop: Index
    body: Block

    def inputs(self) -> list[Node]:
        return nodes_in([self.start, self.stop])


@dataclass(eq=False)
class Branch:
    point: Point
    condition: Node
    then: Block
    otherwise: Block

    def inputs(self) -> list[Node]:
        return [self.condition]


Statement = Store | Loop | Branch


@dataclass(frozen=True)
class Access:
    """Subscripts as the source wrote them, with the shape they must stay inside."""

    point: Point
    name: str
    indices: tuple[Index, ...]
    shape: tuple[Index, ...]


@dataclass
class Program:
    body: Block = field(default_factory=Block)
    nodes: list[Node] = field(default_factory=list)
    """In the order of definition, so each after its inputs."""
    stores: list[Store] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
