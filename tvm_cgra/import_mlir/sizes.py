"""Sizes for allocations, which are hoisted to where only the parameters are known."""

from __future__ import annotations

from tvm_cgra.import_mlir.builder import USUAL_SIZE
from tvm_cgra.import_mlir.index import Apply, Atom, Index, floordiv, low_word, total
from tvm_cgra.import_mlir.program import Variable


def depends_only_on_parameters(size: Index) -> bool:
    return all(isinstance(symbol, Variable) and symbol.loop is None for symbol in size.symbols())


def room_for(size: Index) -> Index | None:
    """An expression over the parameters that is never below `size`, if one can be found."""
    if depends_only_on_parameters(size):
        return size
    if size.range[1] <= USUAL_SIZE:
        return Index.of(max(size.range[1], 0))
    return _extreme(size, upper=True)


def _extreme(value: Index, upper: bool) -> Index | None:
    parts = [Index.of(value.offset)]
    for atoms, coefficient in low_word(value).terms:
        term = Index(((atoms, coefficient),))
        if depends_only_on_parameters(term):
            parts.append(term)
            continue
        extreme = _atom_extreme(atoms[0], upper == (coefficient > 0)) if len(atoms) == 1 else None
        if extreme is None:
            return None
        parts.append(extreme * coefficient)
    return total(parts) + (low_word(value).offset - value.offset)


def _atom_extreme(atom: Atom, upper: bool) -> Index | None:
    if abs(atom.range[upper]) <= USUAL_SIZE:
        return Index.of(atom.range[upper])
    match atom:
        case Variable(loop=loop) if loop is not None:
            return _extreme(loop.stop - 1 if upper else loop.start, upper)
        case Apply(operator, operands) if operator == ("min" if upper else "max"):
            return _extreme(operands[0], upper) or _extreme(operands[1], upper)
        case Apply("floordiv", (dividend, divisor)) if (divisor.constant or 0) > 0:
            extreme = _extreme(dividend, upper)
            return extreme and floordiv(extreme, divisor)
    return None
