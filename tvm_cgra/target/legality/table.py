"""Resolving a request against a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tvm_cgra.target.legality.flags import FLAGS, spell_flags
from tvm_cgra.target.legality.request import Diagnosis, NotConstant, Operand, Request
from tvm_cgra.target.legality.rows import Intrinsic, Row, Subgroup, Tile, dtype_holding

_ARGUMENT_COUNT = 5
_CONSTANT = "a 32-bit integer constant"


@dataclass(frozen=True)
class _Key:
    """One step of the search for a row. A row whose value is None matches anything."""

    code: str
    subject: str
    actual: object
    of_row: Callable[[Row], object]


@dataclass(frozen=True)
class Table:
    """The matrix multiply-accumulates that a target has."""

    name: str
    summary: str
    name_pattern: str
    rows: tuple[Row, ...]
    tiles: tuple[Tile, ...]
    subgroups: tuple[Subgroup, ...] = ()
    """Smallest first."""
    component_types: tuple[str, ...] = ()
    """The types that a call may use at all. Empty where the rows alone decide."""

    def resolve(self, request: Request) -> Intrinsic | Diagnosis:
        """The intrinsic for a call, or the first check that it fails."""
        if failure := next(self._malformed(request), None):
            return failure
        subgroup = self._subgroup(request.subgroup_size)
        if isinstance(subgroup, Diagnosis):
            return subgroup
        tile = self._tile_of_call(request, subgroup)
        if isinstance(tile, Diagnosis):
            return tile
        if failure := next(self._miscounted(request, subgroup), None):
            return failure
        row = self._row_of_call(request)
        if isinstance(row, Diagnosis):
            return row
        spelled = subgroup.name if subgroup else ""
        name = self.name_pattern.format(subgroup=spelled, row=row.name, m=tile.m, n=tile.n)
        return Intrinsic(name, row, tile, subgroup)

    def resolve_product(
        self,
        *,
        m: int = 1,
        n: int | None = None,
        a: str,
        b: str,
        accumulator: str,
        k: int | None = None,
    ) -> Intrinsic | Diagnosis:
        """Resolve an `m` x `n` tile by TVM's names of its element types.

        The table chooses `n` and `k` where they are None. Types are checked before sizes, since
        another tiling cannot mend them.
        """
        keys = [
            _Key("result_not_in_table", "the accumulator", accumulator, lambda r: r.accumulator),
            _Key("a_not_in_table", "A", a, lambda row: dtype_holding(row.a)),
            _Key("b_not_in_table", "B", b, lambda row: dtype_holding(row.b)),
        ]
        if k is not None:
            keys.append(_Key("k_not_in_table", "K", k, lambda row: row.k))
        row = self._search(keys)
        if isinstance(row, Diagnosis):
            return row
        tile = self._tile(m, n)
        if isinstance(tile, Diagnosis):
            return tile
        result = Operand(row.storage.result, m)
        b_count = self.subgroups[0].b_components if self.subgroups else tile.n
        return self.resolve(
            Request(
                k=row.k or NotConstant(),
                result=result,
                a=Operand(row.storage.a, _a_components(m, row.flags)),
                b=Operand(row.storage.b, b_count),
                c=result,
                flags=row.flags,
            )
        )

    def rows_per_component(self, subgroup: Subgroup | None) -> int:
        """Twice the work items hold the same tile in half the components each."""
        return subgroup.size // self.subgroups[0].size if subgroup else 1

    def _refuse(
        self, code: str, subject: str, actual: object, allowed: Iterable[object], *given: str
    ) -> Diagnosis:
        return Diagnosis(code, self.name, subject, actual, tuple(dict.fromkeys(allowed)), given)

    def _malformed(self, request: Request) -> Iterator[Diagnosis]:
        if request.flags is None:
            count = _ARGUMENT_COUNT - 1
            yield self._refuse("arg_count", "the number of arguments", count, [_ARGUMENT_COUNT])
        if isinstance(request.flags, NotConstant):
            yield self._refuse("operands_not_constant", "the flag set", request.flags, [_CONSTANT])
        if request.c != request.result:
            given = f"the result {request.result}"
            yield self._refuse("c_type_mismatch", "C", request.c, [request.result], given)
        for code, subject, operand in (
            ("result_elem_unknown", "the result's component type", request.result),
            ("a_elem_unknown", "A's component type", request.a),
            ("b_elem_unknown", "B's component type", request.b),
        ):
            if self.component_types and operand.element not in self.component_types:
                yield self._refuse(code, subject, operand.element, self.component_types)

    def _subgroup(self, size: int | None) -> Subgroup | Diagnosis | None:
        found = next((group for group in self.subgroups if size in (None, group.size)), None)
        if found is None and size is not None:
            sizes: list[object] = [group.size for group in self.subgroups]
            return self._refuse("subgroup_size", "the subgroup size", size, sizes or ["none"])
        return found

    def _tile(self, m: int, n: int | None) -> Tile | Diagnosis:
        tiles = [tile for tile in self.tiles if tile.m == m]
        if not tiles:
            return self._refuse("m_dim", "M", m, (tile.m for tile in self.tiles))
        found = next((tile for tile in tiles if n in (None, tile.n)), None)
        return found or self._refuse("n_dim", "N", n, (tile.n for tile in tiles), f"M {m}")

    def _tile_of_call(self, request: Request, subgroup: Subgroup | None) -> Tile | Diagnosis:
        count = request.result.count
        if subgroup is None:
            return self._tile(count, request.b.count)
        factor = self.rows_per_component(subgroup)
        tile = self._tile(count * factor, None)
        if isinstance(tile, Diagnosis) and factor > 1:
            counts = [legal.m // factor for legal in self.tiles if legal.m % factor == 0]
            given = f"a subgroup of {subgroup.size}"
            return self._refuse("m_dim", "M for each work item", count, counts, given)
        return tile

    def _miscounted(self, request: Request, subgroup: Subgroup | None) -> Iterator[Diagnosis]:
        m = request.result.count
        flags = request.flags if isinstance(request.flags, int) else 0
        if request.a.count != (wanted := _a_components(m, flags)):
            code, *given = ("a_count_tf32", "tf32") if _a_is_tf32(flags) else ("a_count",)
            subject = "A's component count"
            yield self._refuse(code, subject, request.a.count, [wanted], f"M {m}", *given)
        if subgroup and request.b.count != subgroup.b_components:
            yield self._refuse(
                "b_count",
                "B's component count",
                request.b.count,
                [subgroup.b_components],
                f"a subgroup of {subgroup.size}",
            )

    def _row_of_call(self, request: Request) -> Row | Diagnosis:
        if isinstance(request.k, NotConstant) and all(row.k for row in self.rows):
            return self._refuse("k_not_i32_constant", "K", request.k, [_CONSTANT])
        result, a, b = request.result.element, request.a.element, request.b.element
        flags = _Flags(request.flags if isinstance(request.flags, int) else 0)
        return self._search(
            [
                _Key("k_not_in_table", "K", request.k, lambda row: row.k),
                _Key("result_not_in_table", "the result", result, lambda row: row.storage.result),
                _Key("a_not_in_table", "A", a, lambda row: row.storage.a),
                _Key("b_not_in_table", "B", b, lambda row: row.storage.b),
                _Key("operands_not_in_table", "the flag set", flags, lambda r: _Flags(r.flags)),
            ]
        )

    def _search(self, keys: Iterable[_Key]) -> Row | Diagnosis:
        """Narrow the rows key by key. A diagnosis names the earlier keys that ruled rows out."""
        rows = list(self.rows)
        given: list[str] = []
        for key in keys:
            kept = [row for row in rows if key.of_row(row) in (None, key.actual)]
            if not kept:
                allowed = map(key.of_row, rows)
                return self._refuse(key.code, key.subject, key.actual, allowed, *given)
            if len(kept) < len(rows):
                given.append(f"{key.subject} {key.actual}")
            rows = kept
        return rows[0]


class _Flags(int):
    """Flags that print with their names."""

    def __str__(self) -> str:
        return spell_flags(int(self))


def _a_is_tf32(flags: int) -> bool:
    return bool(flags & FLAGS["MatrixATF32INTEL"])


def _a_components(m: int, flags: int) -> int:
    """A row of tf32 fills only half the lanes, so two rows share a component."""
    return (m + 1) // 2 if _a_is_tf32(flags) else m
