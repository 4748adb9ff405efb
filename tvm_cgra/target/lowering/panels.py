"""Cut each product into panels that fit the stream registers and the workspace."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvm_cgra.fabric.device import Device
from tvm_cgra.ir.build import Bindings, Index, index, marked, scalar, sequence, value_of, when
from tvm_cgra.ir.linear import (
    divide,
    divide_up,
    largest,
    provably_equal,
    simplify,
    smallest,
    stride_of,
)
from tvm_cgra.ir.visit import constant_of, dtype_of, rewrite_marks, substitute, uses
from tvm_cgra.target.lowering import marks
from tvm_cgra.target.lowering.cuts import Cut
from tvm_cgra.target.lowering.fields import Fields
from tvm_cgra.target.lowering.product import Axis, Product
from tvm_cgra.target.lowering.quadrants import Quadrants
from tvm_cgra.target.lowering.runs import most_elements, most_words
from tvm_cgra.target.lowering.streams import longest_stream, reach, word_load
from tvm_cgra.target.plan import Plan


@dataclass(frozen=True, eq=False)
class Panels:
    """A product's cuts, and its plan with the packing and the workspace that they need."""

    product: Product
    plan: Plan
    names: Bindings
    depth: Cut
    columns: Cut
    rows: Cut


def cut_panels(func: tirx.PrimFunc, device: Device) -> tirx.PrimFunc:
    def cut(mark: tirx.AttrStmt) -> tirx.Stmt:
        panels = choose_panels(Product.from_nest(mark.body), marks.plan_of(mark), device)
        return marks.product(panels.plan, panels.names.before(_loops(panels)))

    return func.with_body(rewrite_marks(func.body, marks.PRODUCT, cut))


def choose_panels(product: Product, plan: Plan, device: Device) -> Panels:
    if plan.transposed:
        product = product.transposed()
    plan = with_needed_packing(product, plan, device)
    spare = _words_for_row_sum(product, plan)
    plan = replace(plan, a_words=max(plan.a_words, 1 + spare), b_words=max(plan.b_words, 1 + spare))
    names = Bindings()
    if _sums_are_whole(product, plan, device):
        depth = Cut.whole("depth", product.depth.extent)
    else:
        depth = Cut.into("depth", product.depth.extent, depth_limit(product, plan, device), names)
    words = names.name("most_words", most_words(depth.size, plan.per_word))
    row_space = words + spare

    row_limits: list[Index] = []
    if plan.order != "tiles":
        steps = [_step(product.a, product, plan.pack_a), _step(product.b, product, plan.pack_b)]
        widest = longest_stream(largest(*steps), device)
        row_limits += [plan.panel_rows, divide(widest, words)]
    if plan.pack_a:
        row_limits.append(divide(plan.a_words, row_space))
    if plan.order == "cyclic":
        row_limits.append(divide(plan.b_words, row_space))
    rows = _cut("rows", product.row, row_limits, plan.rows, names)
    port_rows = divide_up(rows.size, plan.rows)

    repeated = port_rows - 1 if plan.order == "cyclic" else 0
    column_limits = [divide(plan.b_words, row_space) - repeated] if plan.pack_b else []
    columns = _cut("columns", product.column, column_limits, plan.columns, names)
    port_columns = divide_up(columns.size, plan.columns)

    def bound(need: ir.Expr, limit: int) -> int:
        return constant_of(simplify(need)) or limit

    plan = replace(
        plan,
        panel_rows=1 if plan.order == "tiles" else bound(port_rows, plan.panel_rows),
        a_words=bound(port_rows * row_space, plan.a_words),
        b_words=bound((port_columns + repeated) * row_space, plan.b_words),
    )
    return Panels(product, plan, names, depth, columns, rows)


def _words_for_row_sum(product: Product, plan: Plan) -> int:
    return plan.per_word > 1 and Fields.of(product.a, product.b, plan.per_word).needs_row_sums


def _cut(name: str, axis: Axis, limits: list[Index], ports: int, names: Bindings) -> Cut:
    if not limits or (axis.size is not None and axis.size <= ports):
        return Cut.whole(name, axis.extent)
    return Cut.into(name, axis.extent, smallest(*limits), names, ports)


def _step(factor: ir.Expr, product: Product, packed: bool) -> ir.Expr:
    """The words between the consecutive elements of a dot product, as a port will read them."""
    if packed or product.depth.size == 1:
        return index(1)
    return stride_of(word_load(factor), product.depth.var)


def depth_limit(product: Product, plan: Plan, device: Device) -> ir.Expr:
    """The most of K that one launch can sum."""
    spare = _words_for_row_sum(product, plan)
    sides = (product.a, plan.pack_a, plan.a_words), (product.b, plan.pack_b, plan.b_words)
    limits = [
        words - spare if packed else longest_stream(_step(factor, product, False), device)
        for factor, packed, words in sides
    ]
    return smallest(plan.depth, most_elements(smallest(reach(device), *limits), plan.per_word))


def with_needed_packing(product: Product, plan: Plan, device: Device) -> Plan:
    """`plan`, packing each operand of an oriented product that its order cannot stream in place."""
    plan = replace(
        plan,
        rows=min(plan.rows, product.row.size or plan.rows),
        columns=min(plan.columns, product.column.size or plan.columns),
        pack_a=plan.pack_a or word_load(product.a) is None,
        pack_b=plan.pack_b or word_load(product.b) is None or plan.order == "cyclic",
    )
    if plan.order == "tiles":
        return plan
    plan = replace(
        plan,
        pack_a=plan.pack_a or not _rows_abut(product.a, product.row, product),
        pack_b=plan.pack_b or not _rows_abut(product.b, product.column, product),
    )
    # A port that runs from one row into the next needs all of each row.
    if _sums_are_whole(product, plan, device):
        return plan
    return replace(plan, pack_a=True, pack_b=True)


def _sums_are_whole(product: Product, plan: Plan, device: Device) -> bool:
    most = product.depth.size or product.depth.bound
    limit = constant_of(depth_limit(product, plan, device))
    return most is not None and limit is not None and most <= limit


def _rows_abut(factor: ir.Expr, axis: Axis, product: Product) -> bool:
    step = _step(factor, product, False)
    pitch = stride_of(word_load(factor), axis.var)
    return (constant_of(step) or 0) > 0 and provably_equal(pitch, step * product.depth.extent)


def scales_copy(product: Product, plan: Plan) -> bool:
    """Whether the copy of B is scaled once, where the host would scale every result."""
    has_room = plan.pack_b and plan.per_word == 1
    return plan.epilogue == "fabric" and has_room and constant_of(product.scale) != 1


def _loops(panels: Panels) -> tirx.Stmt:
    product, plan = panels.product, panels.plan
    if scales_copy(product, plan):
        one = tirx.const(1, dtype_of(product.scale))
        product = replace(product, b=product.scale * product.b, scale=one)

    def depth_panel(first: ir.Expr, depth: ir.Expr) -> tirx.Stmt:
        start = product.start
        if not panels.depth.is_whole and not start.same_as(product.output):
            start = tirx.Select(tirx.EQ(first, index(0)), start, product.output)
        shift = {product.depth.var: first + product.depth.var}
        part = replace(
            product,
            depth=Axis(product.depth.var, depth),
            start=start,
            a=substitute(product.a, shift),
            b=substitute(product.b, shift),
        )
        return panels.columns.each(lambda start, width: column_panel(part, start, width))

    def column_panel(part: Product, first: ir.Expr, width: ir.Expr) -> tirx.Stmt:
        names = Bindings()
        columns = _deal_in_blocks("c", first, width, plan.columns, names)
        body = panels.rows.each(lambda start, height: row_panel(part, columns, start, height))
        port_rows = divide_up(panels.rows.size, plan.rows)
        return names.before(marked(marks.COLUMN_PANEL, body, port_rows))

    def row_panel(part: Product, columns: _Deal, first: ir.Expr, height: ir.Expr) -> tirx.Stmt:
        names = Bindings()
        deal = _deal_in_turn if plan.order == "tiles" and not plan.pack_a else _deal_in_blocks
        rows = deal("r", first, height, plan.rows, names)
        return names.before(_quadrants(part, rows, columns).to_nest())

    return panels.depth.each(depth_panel)


@dataclass(frozen=True, eq=False)
class _Deal:
    """The row or column that each port has at each step of `axis`.

    Where the ports do not divide the panel, a port repeats another's row: a launch cannot leave
    one out, and nothing past the operand may be read.
    """

    axis: Axis
    positions: list[ir.Expr]
    is_new: list[list[ir.Expr]]
    """For each port, the conditions under which its position is no repeat."""


def _deal_in_blocks(
    name: str, first: ir.Expr, count: ir.Expr, ports: int, names: Bindings
) -> _Deal:
    axis = Axis(tirx.Var(name, "int32"), names.name(f"{name}_extent", divide_up(count, ports)))
    positions, is_new = [], []
    for port in range(ports):
        due = axis.extent * port
        repeats = largest(due + axis.extent - count, 0) if port else index(0)
        repeats = names.name(f"{name}_repeats{port}", repeats)
        start = names.name(f"{name}_start{port}", simplify(first + due - repeats))
        positions.append(start + axis.var)
        is_new.append([] if constant_of(repeats) == 0 else [axis.var >= repeats])
    return _Deal(axis, positions, is_new)


def _deal_in_turn(name: str, first: ir.Expr, count: ir.Expr, ports: int, names: Bindings) -> _Deal:
    """Neighbouring rows, which tend to lie in different banks."""
    axis = Axis(tirx.Var(name, "int32"), names.name(f"{name}_extent", divide_up(count, ports)))
    even = provably_equal(axis.extent * ports, count)
    positions, is_new = [], []
    for port in range(ports):
        due = axis.var * ports + port
        inside = even or port == 0
        positions.append(first + (due if inside else tirx.min(due, count - 1)))
        is_new.append([] if inside else [due < count])
    return _Deal(axis, positions, is_new)


def _quadrants(product: Product, rows: _Deal, columns: _Deal) -> Quadrants:
    # Storing an element twice is harmless unless its new value depends on its old one.
    store_once = uses(product.start, [product.output.source])
    terms, stores = {}, []
    for a, row in enumerate(rows.positions):
        for b, column in enumerate(columns.positions):
            place = {product.row.var: row, product.column.var: column}
            total = scalar(f"sum{a}{b}" if len(columns.positions) < 10 else f"sum{a}_{b}")
            terms[total] = substitute(
                tirx.Mul(product.a.astype("int32"), product.b.astype("int32")), place
            )
            value = product.start + product.scale * value_of(total).astype(dtype_of(product.scale))
            store = tirx.BufferStore(product.output.source, value, product.output.indices)
            conditions = [*rows.is_new[a], *columns.is_new[b]] if store_once else []
            stores.append(when(tirx.all(True, *conditions), substitute(store, place)))
    return Quadrants(rows.axis, columns.axis, product.depth, terms, sequence(stores))
