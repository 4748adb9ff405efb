"""Operations, and seeded programs made of them, against upstream MLIR's execution."""

import random

import numpy as np
import pytest
from support.nests import FORMS, NEAR_MISSES, disguised_product, near_miss
from support.upstream import assert_matches_upstream, needs_upstream

pytestmark = needs_upstream


def program(lines, values, kind):
    """A function of %x and %y, element by element, that stores each of `values`."""
    data, out = f"memref<16x{kind}>", f"memref<{len(values)}x16x{kind}>"
    stores = [f"affine.store {value}, %O[{n}, %i] : {out}" for n, value in enumerate(values)]
    return f"""func.func @f(%X: {data}, %Y: {data}, %O: {out}) {{
      affine.for %i = 0 to 16 {{
        %x = affine.load %X[%i] : {data}
        %y = affine.load %Y[%i] : {data}
        {chr(10).join(lines + stores)}
      }}
      return
    }}"""


@pytest.mark.parametrize("kind", ["i1", "i4", "i8", "i13", "i32", "i48", "index"])
def test_integer_operations(kind):
    down, up = ("index_cast",) * 2 if kind == "index" else ("trunci", "extsi")
    names = "addi subi muli andi ori xori minsi maxsi minui maxui"
    terms = [f"arith.{name} %a, %b" for name in names.split()]
    if kind != "i1":
        names = "divsi divui remsi remui floordivsi ceildivsi ceildivui shli shrsi shrui"
        terms += [f"arith.{name} %a, %three" for name in names.split()]
    if kind not in ("i1", "index"):
        terms += [f"math.{name} %a" for name in ("ctpop", "ctlz", "cttz", "absi")]
    lines = [f"%{to} = arith.{down} %{of} : i64 to {kind}" for to, of in ("ax", "by")]
    lines.append(f"%three = arith.constant {1 if kind == 'i1' else 3} : {kind}")
    lines += [f"%t{n} = {term} : {kind}" for n, term in enumerate(terms)]
    count = len(terms)
    for predicate in ("slt", "uge", "ne"):
        lines.append(f"%{predicate} = arith.cmpi {predicate}, %a, %b : {kind}")
        lines.append(f"%t{count} = arith.select %{predicate}, %a, %t1 : {kind}")
        count += 1
    for sign in "su" if kind != "index" else "":
        lines.append(f"%l{sign}, %t{count} = arith.mul{sign}i_extended %a, %b : {kind}")
        count += 1
    lines += [f"%r{n} = arith.{up} %t{n} : {kind} to i64" for n in range(count)]
    assert_matches_upstream(program(lines, [f"%r{n}" for n in range(count)], "i64"))


def test_floats_keep_nans_and_infinities():
    names = "addf mulf divf remf maximumf minimumf maxnumf minnumf"
    terms = [f"arith.{name} %x, %y" for name in names.split()]
    terms += [f"math.{name} %x" for name in ("round", "roundeven", "absf", "floor", "sqrt")]
    predicates = ["oeq", "one", "olt", "ueq", "une", "uge", "ord", "uno"]
    lines = [f"%{p} = arith.cmpf {p}, %x, %y : f32" for p in predicates]
    terms += [f"arith.uitofp %{p} : i1 to f32" for p in predicates]
    lines += [f"%t{n} = {t}{'' if ':' in t else ' : f32'}" for n, t in enumerate(terms)]
    x, y = np.meshgrid(*[np.array([np.nan, -2.5, 0, np.inf], np.float32)] * 2)
    inputs = {"arg0": x.ravel(), "arg1": y.ravel(), "arg2": np.zeros((len(terms), 16), np.float32)}
    text = program(lines, [f"%t{n}" for n in range(len(terms))], "f32")
    assert_matches_upstream(text, inputs=inputs)


def random_region(rng, indices, values, depth, fresh):
    """Loads, stores, maps, branches and loops with carried values. Returns lines and values."""
    lines, indices, values, pick = [], list(indices), list(values), rng.choice
    for _ in range(rng.randint(4, 8)):
        v, choice = f"%v{next(fresh)}", rng.randrange(8 if depth else 6)
        place = f"%A[({pick(indices)} + {rng.randint(-3, 3)}) mod 6] : memref<6xi32>"
        if choice < 2:
            lines.append(f"{v} = affine.load {place}")
        elif choice == 2:
            lines.append(f"affine.store {pick(values[-4:])}, {place}")
            continue
        elif choice == 3:
            body = f"(a * {rng.randint(-4, 4)} + b - 5) {pick(['floordiv', 'ceildiv', 'mod'])} 4"
            operands = f"{pick(indices)}, {pick(indices)}"
            lines.append(f"{v}i = affine.apply affine_map<(a, b) -> ({body})>({operands})")
            lines.append(f"{v} = arith.index_cast {v}i : index to i32")
            indices.append(f"{v}i")
        elif choice < 6:
            name = pick(["addi", "muli", "subi", "xori"])
            lines.append(f"{v} = arith.{name} {values[-1]}, {pick(values)} : i32")
        else:
            if choice == 6:
                head = f"affine.for {v}k = -2 to {rng.randint(-2, 5)} step {rng.randint(1, 3)} "
                head += f"iter_args({v}a = {values[-1]}, {v}b = {pick(values)})"
                arms = [([*indices, f"{v}k"], [*values, f"{v}a", f"{v}b"])]
            else:
                head = f"affine.if affine_set<(a) : (a - 1 >= 0)>({pick(indices)})"
                arms = [(indices, values)] * 2
            blocks = []
            for scope in arms:
                inner, known = random_region(rng, *scope, depth - 1, fresh)
                end = f"affine.yield {pick(known[-2:])}, {pick(known[-8:])} : i32, i32"
                blocks.append("\n".join(["{", *inner, end, "}"]))
            lines.append(f"{v}, {v}s = {head} -> (i32, i32) {' else '.join(blocks)}")
            values.append(f"{v}s")
        values.append(v)
    return lines, values


@pytest.mark.parametrize("seed", range(12))
def test_seeded_programs(seed):
    lines, values = random_region(random.Random(seed), ["%i"], ["%x", "%y"], 3, iter(range(9999)))
    text = program(lines, values[2:], "i32").replace("@f(", "@f(%A: memref<6xi32>, ")
    assert_matches_upstream(text)


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMS)))
def test_disguised_products(seed, form):
    assert_matches_upstream(disguised_product(seed, form, run_time=seed < 2).text)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(NEAR_MISSES)))
def test_near_misses(seed, kind):
    nest = near_miss(seed, kind)
    assert_matches_upstream(nest.text)


def test_views_resolve_to_their_base():
    view = "memref<3x4xi32, strided<[8, 2], offset: 9>>"
    assert_matches_upstream(f"""func.func @f(%A: memref<4x2x4xi32>, %B: memref<12xi32>) {{
      %c = memref.collapse_shape %A [[0], [1, 2]] : memref<4x2x4xi32> into memref<4x8xi32>
      %s = memref.subview %c[1, 1] [3, 4] [1, 2] : memref<4x8xi32> to {view}
      %e = memref.expand_shape %B [[0, 1]] output_shape [3, 4] : memref<12xi32> into memref<3x4xi32>
      linalg.add ins(%s, %e : {view}, memref<3x4xi32>) outs(%e : memref<3x4xi32>)
      return
    }}""")


def test_a_vector_is_read_whole_before_it_is_written_back_shifted():
    assert_matches_upstream("""func.func @f(%A: memref<8xi32>) {
      %v = affine.vector_load %A[0] : memref<8xi32>, vector<4xi32>
      affine.vector_store %v, %A[1] : memref<8xi32>, vector<4xi32>
      return
    }""")


def test_vectors():
    m, v = "memref<6x6xi32>", "vector<4x4xi32>"
    assert_matches_upstream(f"""func.func @f(%A: {m}, %B: {m}, %C: {m}, %pad: i32) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %mask = vector.constant_mask [3, 2] : vector<4x4xi1>
      %a = vector.transfer_read %A[%c0, %c0], %pad : {m}, {v}
      %b = vector.transfer_read %B[%c3, %c1], %pad, %mask : {m}, {v}
      vector.transfer_write %a, %A[%c1, %c3] : {v}, {m}
      %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %a, %q = %b) -> ({v}, {v}) {{
        %t = vector.transpose %p, [1, 0] : {v} to {v}
        %n = vector.contract {{iterator_types = ["parallel", "parallel", "reduction"],
          indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                           affine_map<(i, j, k) -> (i, j)>]}} %t, %b, %q : {v}, {v} into {v}
        scf.yield %n, %t : {v}, {v}
      }}
      %s = vector.extract_strided_slice %r#1 {{offsets = [1, 2], sizes = [1, 2], strides = [1, 1]}}
        : {v} to vector<1x2xi32>
      %u = vector.insert_strided_slice %s, %r#0 {{offsets = [2, 1], strides = [1, 1]}}
        : vector<1x2xi32> into {v}
      %row = vector.extract %a[2] : vector<4xi32> from {v}
      %sum = vector.reduction <add>, %row : vector<4xi32> into i32
      %w = vector.insert %sum, %u[0, 3] : i32 into {v}
      %rows = vector.broadcast %row : vector<4xi32> to {v}
      %z = arith.addi %w, %rows : {v}
      vector.transfer_write %z, %C[%c1, %c0] : {v}, {m}
      return
    }}""")
