"""The statements of one function as C."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tvm import ir, tirx

from tvm_cgra.host.scalars import operator_of
from tvm_cgra.ir.build import statements
from tvm_cgra.ir.linear import simplify
from tvm_cgra.ir.visit import constant_of, dtype_of, find_all
from tvm_cgra.target.cgen.expressions import ExpressionPrinter, unsupported
from tvm_cgra.target.cgen.names import Names
from tvm_cgra.target.cgen.prelude import Prelude, c_type

_INDENT = "  "


class FunctionPrinter:
    def __init__(self, prelude: Prelude) -> None:
        self.names = Names()
        self.expression = ExpressionPrinter(prelude, self.names)
        self._lines: list[str] = []
        self._depth = 0
        self._declarations: list[tuple[str, int]] = []
        """The names in scope, each with the line that declares it."""

    def text(self) -> str:
        return "\n".join(self._lines)

    def line(self, text: str) -> None:
        self._lines.append(_INDENT * self._depth + text)

    def declaration(self, name: str, text: str) -> None:
        self._declarations.append((name, len(self._lines)))
        self.line(text)

    @contextlib.contextmanager
    def block(self, opening: str, *parameters: str) -> Iterator[None]:
        outer = len(self._declarations)
        self._declarations += [(name, len(self._lines)) for name in parameters]
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        with self.names.scope():
            yield
            for name, number in self._declarations[outer:]:
                if not self.names.was_read(name):
                    self._lines[number] += f"\n{_INDENT * self._depth}(void){name};"
        del self._declarations[outer:]
        self._depth -= 1
        self.line("}")

    def body(self, body: tirx.Stmt) -> None:
        while isinstance(body, tirx.AttrStmt):
            body = body.body
        for stmt in statements(body):
            self._statement(stmt)

    def _statement(self, stmt: tirx.Stmt) -> None:
        expression = self.expression
        match stmt:
            case tirx.BufferStore():
                target = expression.element(stmt.buffer, stmt.indices[0], is_read=False)
                self.line(f"{target} = {expression(stmt.value)};")
            case tirx.Bind() if isinstance(stmt.var.ty, ir.PrimType):
                value, name = expression(stmt.value), self.names.declare(stmt.var)
                self.declaration(name, f"const {c_type(dtype_of(stmt.var))} {name} = {value};")
                expression.ranges.enter(stmt)
            case tirx.AllocBuffer():
                self._local(stmt.buffer)
            case tirx.For():
                self._loop(stmt)
            case tirx.While():
                with self.block(f"while ({expression(stmt.condition)})"):
                    self.body(stmt.body)
            case tirx.IfThenElse():
                self._branch(stmt)
            case tirx.AssertStmt():
                self.line(f"if (!({expression(stmt.condition)})) __builtin_trap();")
            case tirx.AttrStmt():
                self._scope(stmt.body)
            case tirx.Evaluate():
                if any(operator_of(call) == "call_extern" for call in find_all(stmt, ir.Call)):
                    self.line(f"{expression(stmt.value)};")
            case _:
                raise unsupported(f"a {type(stmt).__name__} statement", stmt)

    def _local(self, buffer: tirx.Var) -> None:
        name, kind = self.names.declare(buffer), c_type(dtype_of(buffer))
        count = constant_of(simplify(buffer.ty.shape[0]))
        self.expression.locals[buffer] = count
        if count == 1:
            self.declaration(name, f"{kind} {name} = 0;")
            return
        # An initialiser would become a call of memset, whereas needless stores are dropped.
        self.declaration(name, f"{kind} {name}[{count}];")
        self.line("".join(f"{name}[{position}] = " for position in range(count or 0)) + "0;")

    def _loop(self, loop: tirx.For) -> None:
        expression, kind = self.expression, c_type(dtype_of(loop.loop_var))
        end = loop.extent if constant_of(loop.min) == 0 else _end_of(loop)
        step = None if loop.step is None or constant_of(loop.step) == 1 else loop.step
        with self.names.scope():
            first = expression(loop.min)
            name = self.names.fresh(str(loop.loop_var.name))
            variables = [f"{name} = {first}"]

            def once(value: ir.Expr, role: str) -> str:
                """The body may change what a bound was computed from."""
                if isinstance(value, tirx.IntImm | tirx.Var):
                    return expression(value)
                held = self.names.fresh(f"{name}_{role}")
                variables.append(f"{held} = {expression(value)}")
                return held

            test = f"{name} < {once(end, 'end')}"
            advance = f"++{name}" if step is None else f"{name} += {once(step, 'step')}"
            self.names.bind(loop.loop_var, name)
            expression.ranges.enter(loop)
            with self.block(f"for ({kind} {', '.join(variables)}; {test}; {advance})"):
                self.body(loop.body)

    def _branch(self, stmt: tirx.IfThenElse) -> None:
        with self.block(f"if ({self.expression(stmt.condition)})"):
            self.body(stmt.then_case)
        if stmt.else_case is not None:
            self._lines.pop()
            with self.block("} else"):
                self.body(stmt.else_case)

    def _scope(self, body: tirx.Stmt) -> None:
        declares = any(isinstance(stmt, tirx.Bind | tirx.AllocBuffer) for stmt in statements(body))
        with self.block("") if declares else contextlib.nullcontext():
            self.body(body)


def _end_of(loop: tirx.For) -> ir.Expr:
    end = tirx.Add(loop.min, loop.extent)
    # Exact arithmetic, which must not be simplified, is always behind a cast or a variable.
    return end if find_all(end, (tirx.Cast, tirx.Let, ir.Call)) else simplify(end)
