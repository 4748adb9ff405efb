"""Folding the maps around a product into it: its start, its scale, and its copy to the output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tvm import ir, tirx

from tvm_cgra.analysis import effects
from tvm_cgra.analysis.boxes import Axis, coordinates
from tvm_cgra.analysis.effects import Buffers, accesses_to, same_element
from tvm_cgra.analysis.pieces import Elementwise, Host, Piece, Product, Versioned
from tvm_cgra.analysis.plain import Temporaries
from tvm_cgra.analysis.polynomial import Atom, Polynomial, subscripts
from tvm_cgra.analysis.terms import is_integer, is_zero, linear_in, sum_of, terms_of
from tvm_cgra.ir.build import sequence
from tvm_cgra.ir.visit import dtype_of, find_all, rewrite, substitute, uses

_MAX_INIT_NODES = 64


def fold(pieces: Sequence[Piece], live_out: Buffers, temporaries: Temporaries) -> list[Piece]:
    folded = _join_versions(pieces)
    for position, piece in enumerate(folded):
        if isinstance(piece, Versioned):
            live = live_out.union(*(later.reads for later in folded[position + 1 :]))
            folded[position] = replace(piece, pieces=tuple(fold(piece.pieces, live, temporaries)))
    position = 0
    while position < len(folded):
        if not isinstance(folded[position], Product):
            position += 1
        elif _take_init(folded, position):
            position -= 1
        elif not _take_epilogue(folded, position, live_out, temporaries):
            position += 1
    return folded


def _join_versions(pieces: Sequence[Piece]) -> list[Piece]:
    """Put neighbours under one test, so that a start in one can meet its product in the other."""
    joined: list[Piece] = []
    for piece in pieces:
        last = joined[-1] if joined else None
        if (
            isinstance(last, Versioned)
            and isinstance(piece, Versioned)
            and not uses(piece.conditions, last.writes)
        ):
            source = sequence([last.source, piece.source])
            joined[-1] = Versioned(
                last.conditions + piece.conditions, last.pieces + piece.pieces, source
            )
        else:
            joined.append(piece)
    return joined


def _take_init(pieces: list[Piece], position: int) -> bool:
    """Make the last map onto exactly the product's output its start."""
    product = pieces[position]
    assert isinstance(product, Product)
    buffer = product.output.source
    found = _nearest(pieces, range(position - 1, -1, -1), buffer)
    if found is None or (product.init is not None and not uses(product.init, [buffer])):
        return False
    store = _restated(pieces[found], product, stored=True)
    if store is None or not _only_at(store.value, product.output):
        return False
    if any(pieces[found].reads & between.writes for between in pieces[found + 1 : position]):
        return False
    init = store.value
    if product.init is not None:
        init = _replaced(product.init, buffer, init)
        if len(find_all(init, ir.Expr)) > _MAX_INIT_NODES:
            return False
    pieces[position] = replace(product, init=init)
    del pieces[found]
    return True


def _take_epilogue(
    pieces: list[Piece], position: int, live_out: Buffers, temporaries: Temporaries
) -> bool:
    """Merge the product with the next map that reads its output, where that saves work."""
    product = pieces[position]
    assert isinstance(product, Product)
    buffer = product.output.source
    found = _nearest(pieces, range(position + 1, len(pieces)), buffer)
    store = None if found is None else _restated(pieces[found], product, stored=False)
    if found is None or store is None or not _only_at(store.value, product.output):
        return False
    if store.buffer == buffer:
        merged = _in_place(product, store)
    elif (
        buffer not in temporaries
        or buffer in live_out
        or any(buffer in later.reads for later in pieces[found + 1 :])
    ):
        return False
    else:
        merged = _redirected(product, store)
    if not merged:
        return False
    between = pieces[position + 1 : found]
    if not any(product.reads & piece.writes for piece in between):
        pieces[position : found + 1] = [*between, *merged]
        return True
    final = pieces[found]
    if any(final.reads & x.writes or final.writes & (x.reads | x.writes) for x in between):
        return False
    pieces[position : found + 1] = [*merged, *between]
    return True


def _in_place(product: Product, store: tirx.BufferStore) -> list[Piece]:
    """`C = alpha * C` after any product, or `C += bias` after one that starts at zero."""
    linear = linear_in(store.value, product.output)
    if linear is None or not same_element(store, product.output):
        return []
    scale, rest = linear
    from_zero = product.init is not None and is_zero(product.init)
    if rest and (scale.factors or not from_zero or not is_integer(dtype_of(product.output))):
        return []
    return _linear(product, store)


def _redirected(product: Product, store: tirx.BufferStore) -> list[Piece]:
    """The product computed where `store` puts it, so that its own output is not needed."""
    old, new = product.output, effects.element_of(store)
    if product.init is None or uses(product.init, [old.source]) or dtype_of(old) != dtype_of(new):
        return []
    if uses([product.a, product.b, product.scale.factors], [new.source]):
        return []
    if not _only_at([product.init, store.value], new):
        return []
    if linear := _linear(product, store):
        return linear
    if uses(store.value, [new.source]):
        return []
    moved = replace(product, output=new)
    axes = tuple(axis for axis in product.axes[:-1] if uses(new, [axis.var]))
    final = moved.store(_replaced(store.value, old.source, new))
    return [moved, Elementwise(axes, final) if axes else Host(final)]


def _linear(product: Product, store: tirx.BufferStore) -> list[Piece]:
    linear = linear_in(store.value, product.output)
    if linear is None:
        return []
    scale, rest = linear
    if uses(scale.factors, [store.buffer, *(axis.var for axis in product.axes)]):
        return []
    start = terms_of(product.output if product.init is None else product.init)
    init = sum_of([*rest, *map(scale.times, start)], dtype_of(store.value))
    output = effects.element_of(store)
    return [replace(product, output=output, scale=scale.times(product.scale), init=init)]


def _nearest(pieces: Sequence[Piece], positions: range, buffer: tirx.Var) -> int | None:
    """The first of `positions` that touches `buffer`, unless a declaration or call comes first."""
    for position in positions:
        piece = pieces[position]
        if buffer in piece.reads or buffer in piece.writes:
            return position
        if isinstance(piece, Host) and not effects.is_movable(piece.stmt):
            break
    return None


def _only_at(root: object, element: ir.TensorLoad) -> bool:
    return all(same_element(access, element) for access in accesses_to(root, element.source))


def _replaced(expr: ir.Expr, buffer: tirx.Var, value: ir.Expr) -> ir.Expr:
    return rewrite(expr, ir.TensorLoad, lambda load: value if load.source == buffer else load)


def _restated(piece: Piece, product: Product, stored: bool) -> tirx.BufferStore | None:
    """A map's store in the product's axes, if it stores (or loads) just the product's output."""
    if isinstance(piece, Host) and isinstance(piece.stmt, tirx.BufferStore):
        piece = Elementwise((), piece.stmt)
    if not isinstance(piece, Elementwise) or effects.impure_calls(piece.store):
        return None
    buffer = product.output.source
    accesses = accesses_to(piece.store if stored else piece.store.value, buffer)
    if not accesses or (stored and piece.store.buffer != buffer):
        return None
    extents = [axis.extent.expr() for axis in (*piece.axes, *product.axes)]
    if uses([extents, piece.store.indices, product.output.indices], piece.writes | product.writes):
        return None
    values = _matching(piece.axes, accesses[0], product)
    if values is None:
        return None

    def tidy(access: ir.TensorLoad) -> ir.TensorLoad:
        return tirx.BufferLoad(access.source, [place.expr() for place in subscripts(access)])

    store = rewrite(substitute(piece.store, values), ir.TensorLoad, tidy)
    indices = [place.expr() for place in subscripts(store)]
    return tirx.BufferStore(store.buffer, store.value, indices, store.span)


def _matching(
    axes: Sequence[Axis], access: effects.Access, product: Product
) -> dict[tirx.Var, ir.Expr] | None:
    """Values of `axes` that take `access` once over the product's output and nowhere else."""
    spatial = [axis for axis in product.axes[:-1] if axis.extent.constant != 1]
    long = [axis for axis in axes if axis.extent.constant != 1]
    origin, steps = _linear_form(access, axes, long)
    product_origin, product_steps = _linear_form(product.output, product.axes, spatial)
    if origin != product_origin:
        return None
    digits: list[list[tuple[int, Axis]]] = [[] for _ in long]
    for axis, step in zip(spatial, product_steps, strict=True):
        counts = coordinates(step, steps) if all(map(any, steps)) else None
        moving = [(n, count.constant) for n, count in enumerate(counts or []) if count]
        if len(moving) != 1 or moving[0][1] is None:
            return None
        digits[moving[0][0]].append((moving[0][1], axis))
    values = {axis.var: Polynomial() for axis in axes}
    for axis, parts in zip(long, digits, strict=True):
        reach = Polynomial.of(1)
        for weight, part in sorted(parts, key=lambda digit: digit[0]):
            if reach.constant != weight:
                return None
            values[axis.var] += Polynomial.of(part.var) * weight
            reach *= part.extent
        if reach != axis.extent:
            return None
    return {var: value.expr() for var, value in values.items()}


def _linear_form(
    access: effects.Access, axes: Sequence[Axis], wanted: Sequence[Axis]
) -> tuple[list[Polynomial], list[tuple[Polynomial, ...]]]:
    """The subscripts where all of `axes` are 0, and their steps along each of `wanted`."""
    place, steps = subscripts(access), {}
    for axis in axes:
        divided = [subscript.divide((Atom(axis.var),)) for subscript in place]
        steps[axis], place = tuple(step for step, _ in divided), [rest for _, rest in divided]
    return place, [steps[axis] for axis in wanted]
