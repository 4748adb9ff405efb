"""The arithmetic of packed words, and the order of a packed row."""

from itertools import product

import numpy as np
import pytest

from tvm_cgra.host.scalars import scalar_type
from tvm_cgra.ir.build import index
from tvm_cgra.ir.linear import simplify
from tvm_cgra.target.lowering.fields import fit_fields
from tvm_cgra.target.lowering.runs import most_elements, most_words, runs_of_row, words_of_row

NARROW = [scalar_type(f"{sign}int{bits}") for bits in (4, 8, 16) for sign in ("", "u")]
FITTING = [
    pytest.param(fields, id=f"{a.name}-{b.name}-{per_word}")
    for a, b, per_word in product(NARROW, NARROW, (2, 3, 4))
    if (fields := fit_fields(a, b, per_word))
]


def test_which_types_share_a_word():
    for a, b in product(NARROW, NARROW):
        fitting = [per_word for per_word in range(1, 9) if fit_fields(a, b, per_word)]
        assert fitting == {4: [2, 3], 8: [2], 16: []}[max(a.bits, b.bits)]


def test_only_unsigned_bytes_beside_bytes_are_centred():
    for a, b in product(NARROW[:4], NARROW[:4]):
        fields, is_wide = fit_fields(a, b, 2), a.bits == b.bits == 8
        assert fields.a.centre == 128 * (is_wide and not a.is_signed)
        assert fields.b.centre == 128 * (is_wide and not b.is_signed)


@pytest.mark.parametrize("fields", FITTING)
def test_the_top_field_is_the_dot_product_at_every_corner(fields):
    def words(side):
        values = {end - side.centre for end in side.element.limits} | {0, 1}
        rows = np.array(list(product(values, repeat=len(side.shifts))))
        return rows, rows @ (1 << np.array(side.shifts))

    (a, a_words), (b, b_words) = words(fields.a), words(fields.b)
    terms = (np.outer(a_words, b_words) + fields.bias) % 2**32 >> fields.b.shifts[0]
    np.testing.assert_array_equal(terms - fields.excess, a @ b.T)


@pytest.mark.parametrize(("per_word", "parts"), list(product((1, 2, 3), (1, 2))))
def test_a_row_holds_each_element_once_in_consecutive_words(per_word, parts):
    for length in range(1, 75):
        words, elements = [], []
        for run in runs_of_row(index(length), per_word, parts):
            first, count = int(simplify(run.first_word)), int(simplify(run.count))
            for part, t in product(range(run.parts), range(count)):
                words.append(first + part * count + t)
                elements += [int(simplify(start)) + part + t * run.step for start in run.starts]
        assert words == list(range(int(words_of_row(index(length), per_word))))
        assert sorted(elements) == list(range(length))


@pytest.mark.parametrize("per_word", [1, 2, 3])
def test_the_bounds_on_words_and_elements_agree(per_word):
    longest = 0
    for length in range(1, 150):
        longest = max(longest, int(words_of_row(index(length), per_word)))
        bound = int(most_words(index(length), per_word))
        assert longest <= bound
        assert (
            int(most_elements(bound - 1, per_word)) < length <= int(most_elements(bound, per_word))
        )
