"""Products of any integer types and layouts, as MLIR and in numpy."""

from dataclasses import dataclass

import numpy as np
from support.fabric import STRELA

import tvm_cgra
from tvm_cgra import schedules

_MARGIN = 3


def bits_of(kind):
    return int(kind[1:])


def limits_of(kind):
    """`kind` is like "s8" or "u4"."""
    bits = bits_of(kind)
    least = -(1 << bits - 1) if kind[0] == "s" else 0
    return least, least + (1 << bits) - 1


@dataclass(frozen=True)
class Case:
    """C = alpha * A @ B + beta * C. With `window`, A and B start inside wider arrays."""

    a: str
    b: str
    m: int
    n: int
    k: int
    transposed: str = ""
    window: bool = False
    dynamic: bool = False
    alpha: int = 1
    beta: int = 0

    def mlir(self):
        a, b, c = (self._memref(name) for name in "abc")
        shift = self.window * _MARGIN
        at_a = f"%k, %i + {shift}" if "a" in self.transposed else f"%i, %k + {shift}"
        at_b = f"%j, %k + {shift}" if "b" in self.transposed else f"%k, %j + {shift}"
        m, n, k = ("%m", "%n", "%l") if self.dynamic else (self.m, self.n, self.k)
        sizes = ", %m: index, %n: index, %l: index" if self.dynamic else ""
        return f"""
func.func @product(%A: {a}, %B: {b}, %C: {c}{sizes}) {{
  %alpha = arith.constant {self.alpha} : i32
  %beta = arith.constant {self.beta} : i32
  affine.for %i = 0 to {m} {{
    affine.for %j = 0 to {n} {{
      %old = affine.load %C[%i, %j] : {c}
      %start = arith.muli %old, %beta : i32
      affine.store {"%start" if self.beta else "%beta"}, %C[%i, %j] : {c}
      affine.for %k = 0 to {k} {{
        {_widened("%a", f"affine.load %A[{at_a}] : {a}", self.a)}
        {_widened("%b", f"affine.load %B[{at_b}] : {b}", self.b)}
        %term = arith.muli %a, %b : i32
        %scaled = arith.muli %term, %alpha : i32
        %sum = affine.load %C[%i, %j] : {c}
        %new = arith.addi %sum, {"%term" if self.alpha == 1 else "%scaled"} : i32
        affine.store %new, %C[%i, %j] : {c}
      }}
    }}
  }}
  return
}}"""

    def compile(self, plan=None, target=STRELA, **options):
        func = tvm_cgra.import_text(self.mlir())
        if plan is None:
            return tvm_cgra.compile(func, target=target, require_offload=True, **options)
        sch = tvm_cgra.create_schedule(func)
        schedules.accumulate_from_beta(sch, "product0")
        schedules.stream_product(sch, "product0", plan, device=target)
        return tvm_cgra.compile(func, target=target, schedule=sch)

    def inputs(self, a=None, b=None, seed=0):
        """Random arguments, or with all of A or B at one value."""
        generator = np.random.default_rng(seed)

        def array(name, kind, value):
            least, most = limits_of(kind) if value is None else (value, value)
            dtype = f"{'u' * (kind[0] == 'u')}int{max(8, bits_of(kind))}"
            return generator.integers(least, most, self._shape(name), dtype, endpoint=True)

        values = [array("a", self.a, a), array("b", self.b, b), array("c", "s32", None)]
        values += [self.m, self.n, self.k] * self.dynamic
        return {f"arg{number}": value for number, value in enumerate(values)}

    def expected(self, inputs):
        def matrix(name, key):
            stored = inputs[key].astype(np.int64)[:, self.window * _MARGIN :]
            return stored.T if name in self.transposed else stored

        exact = self.alpha * (matrix("a", "arg0") @ matrix("b", "arg1"))
        return (exact + self.beta * inputs["arg2"].astype(np.int64)).astype(np.int32)

    def check(self, kernel, inputs=None, **options):
        """Run the lowered program on the simulator, and return its cycles."""
        inputs = self.inputs() if inputs is None else inputs
        run = kernel.build.program.run(inputs, **options)
        np.testing.assert_array_equal(run.outputs["arg2"], self.expected(inputs))
        return run.cycles.total

    def _shape(self, name):
        shape = {"a": (self.m, self.k), "b": (self.k, self.n), "c": (self.m, self.n)}[name]
        rows, columns = shape[::-1] if name in self.transposed else shape
        return rows, columns + (self.window and name != "c") * _MARGIN

    def _memref(self, name):
        rows, columns = ("?", "?") if self.dynamic else self._shape(name)
        return f"memref<{rows}x{columns}xi{32 if name == 'c' else bits_of(getattr(self, name))}>"


def _widened(name, load, kind):
    if bits_of(kind) == 32:
        return f"{name} = {load}"
    extend = f"arith.ext{kind[0]}i {name}_stored : i{bits_of(kind)} to i32"
    return f"{name}_stored = {load}\n        {name} = {extend}"
