"""The reference: the source's own loops, with every subscript checked."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_cgra.errors import CgraError, Location
from tvm_cgra.host.accesses import Subscript, subscripts_of
from tvm_cgra.host.arguments import Inputs, Outputs, bind_arguments
from tvm_cgra.host.blocks import lower_blocks
from tvm_cgra.host.executable import Executable
from tvm_cgra.host.nesting import room_for_nesting
from tvm_cgra.host.ranges import Ranges
from tvm_cgra.host.scalars import apply, cast, literal
from tvm_cgra.ir.build import sequence, statements
from tvm_cgra.ir.signature import Parameter, name_of, parameters_of, with_parameters
from tvm_cgra.ir.visit import find_all, location_of

_FAULT = "result_fault"
_MOST_STORES = 10**11
"""More than a 4096-cube, and minutes of this machine's time."""


class InputFault(CgraError):
    """These inputs make the function leave a buffer, or fail one of its assertions."""

    def __init__(
        self,
        message: str,
        location: Location | None,
        subscript: Subscript | None = None,
        index: int = 0,
    ) -> None:
        super().__init__(message, location)
        self.subscript = subscript
        self.index = index


class Reference:
    """Like `Executable`, but an access out of bounds raises a located error.

    Arrays must have exactly the shapes that the function declares.
    """

    def __init__(self, func: tirx.PrimFunc) -> None:
        parameters = parameters_of(func)
        self._names = {parameter.var: parameter.key for parameter in parameters}
        self._checks = _Checks()
        self._plain = plain = lower_blocks(func)
        _check_work(plain, {})
        checked = plain.with_body(self._checks.add_to(plain.body))
        self._func = with_parameters(checked, [*parameters, Parameter(self._checks.fault, _FAULT)])
        self._executable = Executable(self._func)

    def __call__(self, inputs: Inputs) -> Outputs:
        arguments = bind_arguments(self._func, inputs, allow_flat=False)
        _check_work(self._plain, arguments.sizes)
        self._executable.call(arguments)
        outputs = arguments.outputs()
        number, index, extent = outputs.pop(_FAULT).tolist()
        if number == 0:
            return outputs
        site = self._checks.sites[number - 1]
        if not isinstance(site, Subscript):
            text = "".join(part.value for part in site.message_parts)
            raise InputFault(f"an assertion fails: {text}", location_of(site))
        name = self._names.get(site.buffer, site.buffer.name)
        raise InputFault(
            f"an access to {name} is out of bounds: "
            f"index {index} in dimension {site.dimension}, whose size is {extent}",
            site.location,
            site,
            index,
        )


@room_for_nesting()
def _check_work(func: tirx.PrimFunc, sizes: Mapping[tirx.Var, int]) -> None:
    if (stores := Ranges(sizes).least_work(func.body)) > _MOST_STORES:
        longest = max(statements(func.body), key=Ranges(sizes).least_work)
        raise CgraError(
            f"{name_of(func)} makes {Decimal(stores):.1e} stores or more in a call, "
            f"and at most {Decimal(_MOST_STORES):.0e} can be verified",
            location_of(find_all(longest, tirx.BufferStore)[-1]),
        )


class _Checks:
    """Puts before each statement the tests that record a fault and return."""

    def __init__(self) -> None:
        self.fault = tirx.decl_buffer([3], "int64", "fault")
        self.sites: list[Subscript | tirx.AssertStmt] = []
        self._ranges = Ranges()

    @room_for_nesting()
    def add_to(self, body: tirx.Stmt) -> tirx.Stmt:
        rules = [(tirx.Stmt, self._statement), (ir.Expr, lambda expr, _: expr)]
        return tvm_ffi.structural_mutate(body, rules)

    def _statement(self, stmt: tirx.Stmt, mutator: Any) -> tirx.Stmt:
        unproven = [subscript for subscript in subscripts_of(stmt) if not self._is_safe(subscript)]
        checks = [self._check(subscript) for subscript in unproven]
        if isinstance(stmt, tirx.For | tirx.Bind):
            self._ranges.enter(stmt)
        if isinstance(stmt, tirx.AssertStmt):
            checked = tirx.IfThenElse(tirx.Not(stmt.condition), self._report(stmt), None)
        elif isinstance(stmt, tirx.While):
            checked = tirx.While(stmt.condition, sequence([mutator.mutate(stmt.body), *checks]))
        else:
            checked = mutator.default_mutate(stmt)
        return sequence([*checks, checked]) if checks else checked

    def _is_safe(self, subscript: Subscript) -> bool:
        least, greatest = self._ranges.of(subscript.index)
        return least >= 0 and greatest < self._ranges.of(subscript.extent)[0]

    def _check(self, subscript: Subscript) -> tirx.Stmt:
        index, extent = cast("int64", subscript.index), cast("int64", subscript.extent)
        is_inside = tirx.And(apply(tirx.GE, index, 0), tirx.LT(index, extent))
        # TVM marks an `if` without an `else` as likely to be taken.
        check = tirx.IfThenElse(is_inside, sequence([]), self._report(subscript, index, extent))
        for condition in reversed(subscript.conditions):
            check = tirx.IfThenElse(condition, check, None)
        return check

    def _report(self, site: Subscript | tirx.AssertStmt, *details: ir.Expr) -> tirx.Stmt:
        self.sites.append(site)
        values = [literal("int64", len(self.sites)), *details]
        stores = [tirx.BufferStore(self.fault, value, [slot]) for slot, value in enumerate(values)]
        return sequence([*stores, tirx.Return(literal("int32", 0))])
