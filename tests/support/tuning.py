"""Small kernels, and ways to doctor a database."""

from dataclasses import replace

from tvm_cgra.tuning.journal import FILE_NAME, append_trial, read_trials


def product_nest(a, b, c, size):
    matrix = f"memref<{size}x{size}xi32>"
    return f"""
  affine.for %i = 0 to {size} {{
    affine.for %j = 0 to {size} {{
      affine.for %k = 0 to {size} {{
        %a = affine.load %{a}[%i, %k] : {matrix}
        %b = affine.load %{b}[%k, %j] : {matrix}
        %c = affine.load %{c}[%i, %j] : {matrix}
        %ab = arith.muli %a, %b : i32
        %sum = arith.addi %c, %ab : i32
        affine.store %sum, %{c}[%i, %j] : {matrix}
      }}
    }}
  }}"""


def matrices(names, size, *nests):
    arguments = ", ".join(f"%{name}: memref<{size}x{size}xi32>" for name in names)
    return f"func.func @mm({arguments}) {{{''.join(nests)}\n  return\n}}\n"


def matmul(size=12):
    return matrices("ABC", size, product_nest("A", "B", "C", size))


def rewrite_trials(folder, change):
    """Replace each trial by one with the fields that `change(trial)` returns."""
    trials = read_trials(folder)
    (folder / FILE_NAME).unlink()
    for trial in trials:
        append_trial(folder, replace(trial, **change(trial)))
