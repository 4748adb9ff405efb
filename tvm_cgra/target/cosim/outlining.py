"""Cutting a long program into functions, as LLVM's time for one grows with its size squared."""

from __future__ import annotations

import itertools
from typing import Any

from tvm import ir, tirx

from tvm_cgra.ir.build import index, sequence
from tvm_cgra.ir.visit import find_all, mutate

_STATEMENTS_IN_A_PIECE = 300


def outline(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func`, from `lower_for_llvm`, with its long sequences in pieces that are compiled apart.

    Its allocations must have constant sizes. `While` loops stay whole, since a piece cannot leave
    a loop around it.
    """
    numbers = itertools.count()

    def apart(piece: list[tirx.Stmt]) -> tirx.Stmt:
        name = ir.StringImm(f"piece{next(numbers)}")
        return tirx.AttrStmt(index(0), "compute_scope", name, sequence(piece))

    def cut(node: tirx.SeqStmt | tirx.While, mutator: Any) -> tirx.Stmt:
        if isinstance(node, tirx.While) or _size(node) <= 2 * _STATEMENTS_IN_A_PIECE:
            return node
        allocations = [stmt for stmt in node.seq if isinstance(stmt, tirx.AllocBuffer)]
        pieces: list[tirx.Stmt] = []
        piece: list[tirx.Stmt] = []
        size = 0
        for stmt in node.seq:
            if isinstance(stmt, tirx.AllocBuffer):
                continue
            # The last piece stays: after a call, TVM needs a statement to reset its debug location.
            if size >= _STATEMENTS_IN_A_PIECE:
                pieces.append(apart(piece))
                piece, size = [], 0
            piece.append(mutator.mutate(stmt))
            size += _size(stmt)
        return sequence([*allocations, *pieces, *piece])

    return func.with_body(mutate(func.body, (tirx.SeqStmt, tirx.While), cut))


def _size(stmt: tirx.Stmt) -> int:
    return len(find_all(stmt, (tirx.BufferStore, tirx.Evaluate)))
