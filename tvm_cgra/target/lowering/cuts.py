"""Cutting a range into pieces of nearly one size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import ir, tirx

from tvm_cgra.ir.build import Bindings, Index, index, loop
from tvm_cgra.ir.linear import divide_up, provably_equal, simplify, smallest
from tvm_cgra.ir.visit import constant_of


@dataclass(frozen=True, eq=False)
class Cut:
    """`count` pieces of `size`, the last perhaps shorter, that cover `total`."""

    name: str
    total: ir.Expr
    count: ir.Expr
    size: ir.Expr

    @staticmethod
    def into(name: str, total: ir.Expr, most: Index, names: Bindings, multiple: int = 1) -> Cut:
        """The fewest pieces of at most `most` times `multiple`."""
        groups = divide_up(total, multiple)
        count = names.name(f"{name}_count", divide_up(groups, names.name(f"{name}_limit", most)))
        size = names.name(f"{name}_size", simplify(divide_up(groups, count) * multiple))
        return Cut(name, total, count, size)

    @staticmethod
    def whole(name: str, total: ir.Expr) -> Cut:
        return Cut(name, total, index(1), total)

    @property
    def is_whole(self) -> bool:
        return constant_of(self.count) == 1

    def each(self, body: Callable[[ir.Expr, ir.Expr], tirx.Stmt]) -> tirx.Stmt:
        """A loop that runs `body(start, extent)` for each piece."""
        if self.is_whole:
            return body(index(0), self.total)

        def piece(number: ir.Expr) -> tirx.Stmt:
            names = Bindings()
            start = names.name(f"{self.name}_start", number * self.size)
            even = provably_equal(self.count * self.size, self.total)
            extent = self.size if even else smallest(self.size, self.total - start)
            return names.before(body(start, names.name(f"{self.name}_extent", extent)))

        return loop(self.name, self.count, piece)
