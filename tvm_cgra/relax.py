"""Running a Relax module with its offloaded functions on the simulator and the rest on LLVM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, relax, s_tir, tirx
from tvm.runtime import Tensor
from tvm.runtime.vm import VMInstrumentReturnKind
from tvm.s_tir.dlight import ApplyDefaultSchedule

from tvm_cgra.backends import Target, backend_for
from tvm_cgra.compiler import compile
from tvm_cgra.errors import CgraError
from tvm_cgra.ir.signature import name_of, parameters_of
from tvm_cgra.kernel import Kernel
from tvm_cgra.report import Report
from tvm_cgra.schedules.dlight import OffloadMatmul, uses_fabric
from tvm_cgra.target.registration import tvm_target

__all__ = ["Model", "ModelRun", "OffloadMatmul"]


@dataclass(frozen=True)
class ModelRun:
    """One call of a Relax function."""

    result: Any
    """What it returned, with numpy arrays for tensors."""
    calls: tuple[Report, ...]
    """A report for each call of an offloaded function, in order."""

    @property
    def cycles(self) -> int:
        """Of the offloaded functions. What runs on LLVM is not counted."""
        return sum(call.cycles.total for call in self.calls if call.cycles)


class Model:
    """A Relax module on the VM, whose offloaded functions are compiled, verified and simulated.

    `rule` is applied to the functions that are not scheduled yet, once operators are legalised.
    """

    def __init__(
        self, mod: IRModule, *, target: Target = "cgra", rule: OffloadMatmul | None = None
    ) -> None:
        if not isinstance(mod, IRModule):
            raise CgraError(f"expected an IRModule of Relax functions, not {type(mod).__name__}")
        device = backend_for(target).device
        if device is None:
            raise CgraError(f"a model needs a CGRA to simulate, and {target} is none")
        sources = relax.transform.AttachGlobalSymbol()(relax.transform.LegalizeOps()(mod))
        with tvm_target(device):
            scheduled = ApplyDefaultSchedule(rule or OffloadMatmul())(sources.clone())
        self.kernels: dict[str, Kernel] = {
            name_of(func): compile(sources[var], target=device, schedule=s_tir.Schedule(func))
            for var, func in scheduled.functions_items()
            if isinstance(func, tirx.PrimFunc) and uses_fabric(func)
        }
        """The offloaded functions, by name."""
        self._functions = {
            var.name_hint: func
            for var, func in sources.functions_items()
            if isinstance(func, relax.Function)
        }
        self._executable = tvm.compile(sources, target="llvm")

    def __call__(self, *arguments: Any) -> Any:
        """The result of `main`."""
        return self.run(*arguments).result

    def run(self, *arguments: Any, function: str = "main") -> ModelRun:
        """Call a Relax function with numpy arrays. Every offloaded call is checked."""
        self._check_call(function, arguments)
        calls = []

        def intercept(_: Any, name: str, is_before: bool, _result: Any, *values: Any) -> int:
            if not is_before or name not in self.kernels:
                return int(VMInstrumentReturnKind.NO_OP)
            calls.append(_simulate(self.kernels[name], values))
            return int(VMInstrumentReturnKind.SKIP_RUN)

        machine = relax.VirtualMachine(self._executable, tvm.cpu())
        machine.set_instrument(intercept)
        try:
            result = machine[function](*map(_to_tvm, arguments))
        except (TypeError, ValueError, RuntimeError) as error:
            raise CgraError(f"calling {function}: {error}") from None
        return ModelRun(_to_numpy(result), tuple(calls))

    def _check_call(self, function: str, arguments: Sequence[Any]) -> None:
        if function not in self._functions:
            names = ", ".join(self._functions) or "none"
            raise CgraError(f"the module has no Relax function {function!r}; it has {names}")
        if (wanted := len(self._functions[function].params)) != len(arguments):
            raise CgraError(f"{function} takes {wanted} arguments, not {len(arguments)}")


def _simulate(kernel: Kernel, values: Sequence[Any]) -> Report:
    keys = [parameter.key for parameter in parameters_of(kernel.stages["imported"])]
    passed = dict(zip(keys, values, strict=True))
    inputs = {key: _to_numpy(value) for key, value in passed.items()}
    run = kernel.run(inputs)
    for key in kernel.written:
        passed[key].copyfrom(run.outputs[key])
    return kernel.report_for(inputs, run)


def _to_tvm(value: Any) -> Any:
    return (
        tvm.runtime.tensor(np.asarray(value))
        if isinstance(value, np.ndarray | np.generic)
        else value
    )


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(map(_to_numpy, value))
    return value
