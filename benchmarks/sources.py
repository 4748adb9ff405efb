"""The functions that are measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples" / "benchmarks"

Table = Iterator[Sequence[object]]
"""A heading, then rows."""


@dataclass(frozen=True)
class Gemm:
    """C = alpha * A * B + beta * C, or without `scaled` C = A * B."""

    m: int
    n: int
    k: int
    scaled: bool = True
    transposed: str = ""
    batch: int = 1
    bits: int = 32

    def __str__(self) -> str:
        notes = [f"{name.upper()} transposed" for name in self.transposed]
        notes += [f"batch {self.batch}"] * (self.batch > 1) + ["unscaled"] * (not self.scaled)
        return ", ".join([f"{self.m}x{self.n}x{self.k}", *notes])

    def shape(self, name: str) -> tuple[int, ...]:
        sizes = {"a": (self.m, self.k), "b": (self.k, self.n), "c": (self.m, self.n)}[name]
        return self.batch, *sizes[:: -1 if name in self.transposed else 1]

    def mlir(self, *, run_time_sizes: bool = False) -> str:
        def memref(name: str, bits: int) -> str:
            sizes = ["?"] * 3 if run_time_sizes else map(str, self.shape(name))
            return f"memref<{'x'.join(sizes)}xi{bits}>"

        a, b, c = memref("a", self.bits), memref("b", self.bits), memref("c", 32)
        widen = "arith.bitcast" if self.bits == 32 else "arith.extsi"
        return f"""
#a = affine_map<(b, i, j, k) -> (b, {"k, i" if "a" in self.transposed else "i, k"})>
#b = affine_map<(b, i, j, k) -> (b, {"j, k" if "b" in self.transposed else "k, j"})>
#c = affine_map<(b, i, j, k) -> (b, i, j)>
#each = affine_map<(b, i, j) -> (b, i, j)>
func.func @gemm(%alpha: i32, %beta: i32, %A: {a}, %B: {b}, %C: {c}) {{
  linalg.generic {{indexing_maps = [#each], iterator_types = ["parallel", "parallel", "parallel"]}}
      outs(%C : {c}) {{
    ^start(%old: i32):
      %new = {"arith.muli %old, %beta" if self.scaled else "arith.constant 0"} : i32
      linalg.yield %new : i32
  }}
  linalg.generic {{indexing_maps = [#a, #b, #c],
                  iterator_types = ["parallel", "parallel", "parallel", "reduction"]}}
      ins(%A, %B : {a}, {b}) outs(%C : {c}) {{
    ^step(%a: i{self.bits}, %b: i{self.bits}, %sum: i32):
      %x = {widen} %a : i{self.bits} to i32
      %y = {widen} %b : i{self.bits} to i32
      %term = arith.muli %x, %y : i32
      %scaled = arith.muli %alpha, %term : i32
      %new = arith.addi %sum, {"%scaled" if self.scaled else "%term"} : i32
      linalg.yield %new : i32
  }}
  return
}}"""
