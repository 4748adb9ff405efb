"""When each temporary holds data, so that others can have its memory the rest of the time."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, s_tir, tirx

from tvm_cgra.ir.build import index, sequence, statements
from tvm_cgra.ir.visit import find_all, rewrite

_SCOPE = "cgra.allocation_scope"


@dataclass
class Lifetime:
    """A span of the program's statements, numbered in the order they are written."""

    first: int
    last: int
    addressed: bool = False
    """Whether the buffer's address is taken, so that the fabric may use it."""

    def overlaps(self, other: Lifetime) -> bool:
        return self.first <= other.last and other.first <= self.last


def mark_scopes(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Wrap each block's allocations with its body, as lowering loses where a block ends."""

    def mark(block: s_tir.SBlock) -> s_tir.SBlock:
        if not block.alloc_buffers or block.init is not None or block.match_buffers:
            return block
        body = sequence([*map(tirx.AllocBuffer, block.alloc_buffers), block.body])
        return s_tir.SBlock(
            block.iter_vars,
            block.reads,
            block.writes,
            block.name_hint,
            tirx.AttrStmt(index(0), _SCOPE, index(0), body),
            annotations=block.annotations,
        )

    return func.with_body(rewrite(func.body, s_tir.SBlock, mark))


def find_lifetimes(body: tirx.Stmt) -> dict[tirx.Var, Lifetime]:
    """The lifetimes of the buffers that `body` allocates and uses, in order of first use."""
    finder = _Finder()
    finder.scope(body)
    return finder.lifetimes


class _Finder:
    def __init__(self) -> None:
        self.lifetimes: dict[tirx.Var, Lifetime] = {}
        self._now = 0
        self._depth_of: dict[tirx.Var, int] = {}
        self._loops: list[set[tirx.Var]] = []
        """For each open loop, the buffers allocated just outside it that it uses."""

    def scope(self, body: tirx.Stmt) -> None:
        parts = statements(body)
        for stmt in parts:
            self._statement(stmt)
        for stmt in parts:
            # The fabric runs behind the host, and keeps its addresses for later launches.
            lifetime = isinstance(stmt, tirx.AllocBuffer) and self.lifetimes.get(stmt.buffer)
            if lifetime and lifetime.addressed:
                lifetime.last = self._now

    def _statement(self, stmt: tirx.Stmt) -> None:
        self._now += 1
        match stmt:
            case tirx.AllocBuffer():
                self._depth_of[stmt.buffer] = len(self._loops)
            case tirx.AttrStmt():
                self.scope(stmt.body)
            case tirx.IfThenElse():
                self._use(stmt.condition)
                self.scope(stmt.then_case)
                if stmt.else_case is not None:
                    self.scope(stmt.else_case)
            case tirx.For():
                self._loop([stmt.min, stmt.extent, stmt.step], stmt.body)
            case tirx.While():
                self._loop([stmt.condition], stmt.body)
            case _:
                self._use(stmt)

    def _loop(self, header: list[ir.Expr | None], body: tirx.Stmt) -> None:
        first = self._now
        self._loops.append(set())
        self._use(header)
        self.scope(body)
        # What one iteration leaves, the next may read.
        for buffer in self._loops.pop():
            lifetime = self.lifetimes[buffer]
            lifetime.first, lifetime.last = min(lifetime.first, first), self._now

    def _use(self, node: object) -> None:
        for var in find_all(node, tirx.Var):
            if (depth := self._depth_of.get(var)) is not None:
                self.lifetimes.setdefault(var, Lifetime(self._now, self._now)).last = self._now
                if depth < len(self._loops):
                    self._loops[depth].add(var)
        for call in find_all(node, ir.Call):
            if call.op.name == "tirx.address_of" and call.args[0].source in self.lifetimes:
                self.lifetimes[call.args[0].source].addressed = True
