"""Seeded MLIR functions: products in disguise, and nests that only look like products."""

import random
from dataclasses import dataclass

FORMS = ("plain", "tiled", "unrolled", "carried", "alloca", "rows3")
NEAR_MISSES = {
    "overwrites": "overwrites",
    "output is operand": "also an operand",
    "triangular": "triangular",
    "scales every step": "in every step",
    "reads partial sums": "partial sums",
    "writes operand": "writes its operand",
    "wraps": "wraps in int8",
}
"""Each kind of near miss, with words from the reason that is reported for it."""


@dataclass(frozen=True)
class Nest:
    text: str
    sizes: tuple
    """m, n and k."""
    run_time: bool
    """Whether the sizes are the first three arguments, and flat matrices' row stride the fourth."""


class _Writer:
    def __init__(self, rng, dtype, run_time):
        self.rng, self.dtype, self.run_time = rng, dtype, run_time
        self.size = dict(zip("ijk", rng.sample(range(4, 12), 3), strict=True))
        self.lines, self.count, self.layouts = [], 0, {}

    def op(self, text):
        self.count += 1
        self.lines.append(f"%v{self.count} = {text}")
        return f"%v{self.count}"

    def arith(self, name, left, right):
        left, right = self.rng.sample([left, right], 2)
        return self.op(f"arith.{name}{self.dtype[0]} {left}, {right} : {self.dtype}")

    def zero(self):
        return self.op(f"arith.constant {'0' if self.dtype[0] == 'i' else '0.0'} : {self.dtype}")

    def index(self, value):
        return self.op(f"arith.constant {value} : index")

    def plus(self, value, offset):
        return self.op(f"arith.addi {value}, {self.index(offset)} : index") if offset else value

    def bound(self, axis):
        return f"%size_{axis}" if self.run_time else self.index(self.size[axis])

    def matrix(self, name, axes, dtype=None, plain=False):
        """Declare a window of a matrix, maybe transposed, padded or flat."""
        axes = axes if plain or self.rng.random() < 0.6 else axes[::-1]
        margin = 0 if plain else self.rng.choice([0, 0, 2])
        flat = not plain and self.rng.random() < 0.4
        rows, columns = (12 + margin if plain else self.size[x] + 2 * margin for x in axes)
        shape = f"{rows * columns}" if flat else f"{rows}x{columns}"
        if self.run_time and flat:
            shape = "512"
        self.layouts[name] = axes, margin, flat, columns, f"memref<{shape}x{dtype or self.dtype}>"

    def element(self, name, at):
        axes, margin, flat, columns, memref = self.layouts[name]
        row, column = (self.plus(at[axis], margin) for axis in axes)
        if not flat:
            return f"%{name}[{row}, {column}] : {memref}"
        start = self.op(
            f"arith.muli {row}, {'%ld' if self.run_time else self.index(columns)} : index"
        )
        return f"%{name}[{self.op(f'arith.addi {start}, {column} : index')}] : {memref}"

    def load(self, name, at):
        return self.op(f"memref.load {self.element(name, at)}")

    def store(self, value, name, at):
        self.lines.append(f"memref.store {value}, {self.element(name, at)}")

    def loop(self, start, stop, step, body, carried=()):
        """An scf.for, whose `body(variable, *carried)` returns the next carried values."""
        self.count += 1
        var, step = f"%l{self.count}", self.index(step)
        names = [f"{var}_{n}" for n in range(len(carried))]
        types = ", ".join([self.dtype] * len(carried))
        head = f"scf.for {var} = {start} to {stop} step {step}"
        if carried:
            pairs = ", ".join(map(" = ".join, zip(names, carried, strict=True)))
            head = f"{var}_out:{len(carried)} = {head} iter_args({pairs}) -> ({types})"
        self.lines.append(head + " {")
        results = body(var, *names)
        self.lines.append(f"scf.yield {', '.join(results)} : {types} }}" if carried else "}")
        return [f"{var}_out#{n}" for n in range(len(carried))]

    def over(self, axes, body, at=None):
        if not axes:
            return body(at)

        def inner(var):
            self.over(axes[1:], body, {**(at or {}), axes[0]: var})

        return self.loop(self.index(0), self.bound(axes[0]), 1, inner)

    def blocked(self, axis, factor, body):
        """`body` on `factor` indices at a time, and then on each of those left over."""
        blocks = self.op(f"arith.floordivsi {self.bound(axis)}, {self.index(factor)} : index")
        whole = self.op(f"arith.muli {blocks}, {self.index(factor)} : index")
        self.loop(
            self.index(0), whole, factor, lambda x: body([self.plus(x, n) for n in range(factor)])
        )
        self.loop(whole, self.bound(axis), 1, lambda x: body([x]))

    def tiled(self, tiles, points, body, at):
        if not points:
            return body(at)
        axis = (tiles or points)[0]
        if tiles:
            start, stop, step = self.index(0), self.bound(axis), 4
        else:
            start, step = at[axis], 1
            stop = self.op(f"arith.minsi {self.plus(start, 4)}, {self.bound(axis)} : index")
        rest = (tiles[1:], points) if tiles else (tiles, points[1:])
        return self.loop(start, stop, step, lambda x: self.tiled(*rest, body, {**at, axis: x}))

    def term(self, at, scaled=False):
        a = self.load("A", at)
        return self.arith(
            "mul", self.arith("mul", a, "%alpha") if scaled else a, self.load("B", at)
        )

    def add_to(self, name, at, value):
        self.store(self.arith("add", self.load(name, at), value), name, at)

    def finish(self):
        sizes = [f"%{x}: index" for x in ("size_i", "size_j", "size_k", "ld") if self.run_time]
        scalars = [f"%{name}: {self.dtype}" for name in ("alpha", "beta")]
        memrefs = [f"%{name}: {layout[-1]}" for name, layout in self.layouts.items()]
        head = f"func.func @nest({', '.join(sizes + scalars + memrefs)}) {{"
        text = "\n".join([head, *self.lines, "return", "}"])
        return Nest(text, tuple(self.size.values()), self.run_time)


def disguised_product(seed, form=None, dtype="i32", run_time=False):
    """One product of `sizes`, with a random loop order, layout, start and scale."""
    rng = random.Random(seed)
    w = _Writer(rng, dtype, run_time)
    form = form or FORMS[seed % len(FORMS)]
    for name, axes in (("C", "ij"), ("A", "ik"), ("B", "kj")):
        w.matrix(name, axes)
    start, scale = rng.choice(["zero", "beta", "keep"]), rng.choice(["none", "inside", "after"])
    order = rng.sample("ijk", 3)

    def first(at):
        if start == "zero":
            return w.zero()
        return w.load("C", at) if start == "keep" else w.arith("mul", w.load("C", at), "%beta")

    def update(at):
        w.add_to("C", at, w.term(at, scale != "none"))

    def sums(places):
        def step(k, *totals):
            terms = [w.term({**at, "k": k}, scale == "inside") for at in places]
            return [w.arith("add", *pair) for pair in zip(totals, terms, strict=True)]

        starts = [w.zero() if scale == "after" else first(at) for at in places]
        if form == "alloca":
            cell = f"{w.op(f'memref.alloca() : memref<{dtype}>')}[] : memref<{dtype}>"

            def in_memory(k):
                w.lines.append(f"memref.store {step(k, w.op(f'memref.load {cell}'))[0]}, {cell}")

            w.lines.append(f"memref.store {starts[0]}, {cell}")
            w.loop(w.index(0), w.bound("k"), 1, in_memory)
            totals = [w.op(f"memref.load {cell}")]
        else:
            totals = w.loop(w.index(0), w.bound("k"), 1, step, starts)
        for at, total in zip(places, totals, strict=True):
            if scale == "after":
                total = w.arith("add", w.arith("mul", total, "%alpha"), first(at))
            w.store(total, "C", at)

    def rows(block):
        w.over("j", lambda at: sums([{**at, "i": i} for i in block]))

    def jammed(block):
        w.over(order[1:], lambda at: [update({**at, order[0]: x}) for x in block])

    if form in ("plain", "tiled", "unrolled") and start != "keep":
        w.over(rng.sample("ij", 2), lambda at: w.store(first(at), "C", at))
    match form:
        case "plain":
            w.over(order, update)
        case "tiled":
            w.tiled(order, rng.sample("ijk", 3), update, {})
        case "unrolled":
            w.blocked(order[0], rng.choice([2, 3, 4]), jammed)
        case "rows3":
            w.blocked("i", 3, rows)
        case _:
            w.over(rng.sample("ij", 2), lambda at: sums([at]))
    return w.finish()


def near_miss(seed, kind=None):
    """A nest of one of the kinds in `NEAR_MISSES`."""
    w = _Writer(random.Random(seed), "i32", run_time=False)
    kind = kind or list(NEAR_MISSES)[seed % len(NEAR_MISSES)]
    for name, axes in (("C", "ij"), ("A", "ik"), ("B", "kj"), ("D", "ik")):
        w.matrix(name, axes, "i8" if kind == "wraps" and name in "AB" else None, plain=True)

    def step(at):
        match kind:
            case "overwrites":
                w.store(w.term(at), "C", at)
            case "output is operand":
                w.add_to(
                    "C", at, w.arith("mul", w.load("C", {**at, "j": at["k"]}), w.load("B", at))
                )
            case "scales every step":
                scaled = w.arith("mul", w.load("C", at), "%beta")
                w.store(w.arith("add", scaled, w.term(at)), "C", at)
            case "wraps":
                narrow = w.op(f"arith.muli {w.load('A', at)}, {w.load('B', at)} : i8")
                w.add_to("C", at, w.op(f"arith.extsi {narrow} : i8 to i32"))
            case _:
                w.add_to("C", at, w.term(at))
        if kind == "reads partial sums":
            w.add_to("D", at, w.load("C", at))
        if kind == "writes operand":
            w.add_to("A", at, "%alpha")

    def lower_triangle(at):
        stop = w.plus(at["i"], 1)
        w.loop(w.index(0), stop, 1, lambda j: w.over("k", step, {**at, "j": j}))

    if kind == "triangular":
        w.over("i", lower_triangle)
    else:
        # With j outermost, writing A would still leave a matrix-vector product in each step.
        w.over("ikj" if kind == "writes operand" else w.rng.sample("ijk", 3), step)
    return w.finish()
