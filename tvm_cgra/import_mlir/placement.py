"""Deciding what is computed at all, and which values must be kept in a register.

A value is normally computed inside each store that uses it. It is kept instead where memory it
reads may change before a use, or where repeating it would make expressions large or deep.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tvm_cgra.import_mlir.index import Index
from tvm_cgra.import_mlir.program import (
    Load,
    Loop,
    Node,
    Point,
    Program,
    Statement,
    Storage,
    Store,
)

_LARGEST_REPEATED = 32
_DEEPEST = 96
_HALF_DEPTH = 8
"""The levels that an operation on 16-bit floats becomes once its rounding is spelled out."""
_STORES_COMPARED = 64


@dataclass(frozen=True)
class Placement:
    live: set[Node | Statement]
    kept: set[Node]


def place(program: Program) -> Placement:
    writes = _Writes(program.stores)
    _read_originals(program, writes)
    live = _live(program)
    nodes = [node for node in program.nodes if node in live]
    statements = [item for item in live if not isinstance(item, Node)]
    kept = _overwritten(nodes, statements, writes)
    return Placement(live, kept | _oversized(nodes, statements, kept))


class _Writes:
    """The stores to each group of storages that may overlap, in order of time."""

    def __init__(self, stores: list[Store]) -> None:
        self._stores: dict[object, list[Store]] = defaultdict(list)
        for store in stores:
            self._stores[store.storage.alias_class].append(store)

    def between(self, storage: Storage, start: int, end: int) -> list[Store]:
        """The stores in a span of time, but just one more than are worth comparing."""
        stores = self._stores[storage.alias_class]
        first = bisect_right(stores, start, key=lambda store: store.point.time)
        last = bisect_left(stores, end, key=lambda store: store.point.time)
        return stores[first : min(last, first + _STORES_COMPARED + 1)]

    def may_change(self, storage: Storage, indices: Sequence[Index], start: int, end: int) -> bool:
        stores = self.between(storage, start, end)
        return len(stores) > _STORES_COMPARED or not all(
            _misses(store, storage, indices) for store in stores
        )


def _misses(store: Store, storage: Storage, indices: Sequence[Index]) -> bool:
    if store.storage is not storage or storage.strides is not None:
        return False
    return any((a - b).constant for a, b in zip(store.indices, indices, strict=True))


def _needed_until(definition: Point, use: Point) -> int:
    """A use in a loop needs a value from outside it until that loop ends."""
    time = use.time
    for block in use.block.enclosing():
        if block is definition.block:
            break
        if isinstance(block.owner, Loop):
            time = block.end
    return time


def _read_originals(program: Program, writes: _Writes) -> None:
    """Read through copies of memory that has not changed since; the copy may then die."""
    for node in program.nodes:
        if isinstance(node, Load) and (original := node.original):
            until = _needed_until(original.copied, node.point)
            # The copy outlives the loops in these subscripts, so they rule out no store.
            if not writes.between(original.storage, original.copied.time, until):
                node.storage, node.indices = original.storage, original.indices


def _live(program: Program) -> set[Node | Statement]:
    """All that callers can observe, and all it depends on."""
    pending: list[Node | Statement] = []
    unread: dict[Storage, list[Store]] = defaultdict(list)
    for store in program.stores:
        if store.storage.role in ("temporary", "register") and not store.storage.is_printed:
            unread[store.storage].append(store)
        else:
            pending.append(store)
    live: set[Node | Statement] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        pending += item.inputs()
        if isinstance(item, Load):
            pending += unread.pop(item.storage, [])
        if item.point.block.owner is not None:
            pending.append(item.point.block.owner)
    return live


def _overwritten(nodes: list[Node], statements: list[Statement], writes: _Writes) -> set[Node]:
    """The loads whose element may be stored to before their last use."""
    deadline: dict[Node, int] = defaultdict(int)

    def need(user: Node | Statement, until: int) -> None:
        for node in user.inputs():
            deadline[node] = max(deadline[node], until, _needed_until(node.point, user.point))

    for statement in statements:
        # Code generators may evaluate a loop's bounds anew in every step.
        need(statement, statement.body.end if isinstance(statement, Loop) else 0)
    kept: set[Node] = set()
    for node in reversed(nodes):
        if isinstance(node, Load) and writes.may_change(
            node.storage, node.indices, node.point.time, deadline[node]
        ):
            kept.add(node)
        need(node, 0 if node in kept else deadline[node])
    return kept


def _oversized(nodes: list[Node], statements: list[Statement], kept: set[Node]) -> set[Node]:
    users: list[Node | Statement] = [*nodes, *statements]
    uses = Counter(node for user in users for node in user.inputs())
    size: dict[Node, int] = {}
    depth: dict[Node, int] = {}
    oversized = set()
    for node in nodes:
        inputs = node.inputs()
        size[node] = 1 + sum(size[operand] for operand in inputs)
        levels = _HALF_DEPTH if node.type.is_float and node.type.bits == 16 else 1
        depth[node] = levels + max((depth[operand] for operand in inputs), default=0)
        if depth[node] > _DEEPEST or (uses[node] > 1 and size[node] > _LARGEST_REPEATED):
            oversized.add(node)
        if node in oversized or node in kept:
            size[node] = depth[node] = 1
    return oversized
