import numpy as np
import pytest
from support.nests import NEAR_MISSES, disguised_product, near_miss

from tvm_cgra.analysis import isolate_products
from tvm_cgra.import_mlir import import_text
from tvm_cgra.ir.signature import parameters_of


@pytest.mark.parametrize("seed", range(36))
def test_a_disguised_product_is_one_product(isolate, seed):
    nest = disguised_product(seed, dtype="f32" if seed >= 24 else "i32")
    isolation = isolate(import_text(nest.text))
    for found in (isolation, isolate_products(isolation.func)):
        (product,) = found.products
        assert ({product.m, product.n}, product.k) == (set(nest.sizes[:2]), nest.sizes[2])
        assert not found.misses
    if seed < 24:
        assert not isolation.maps
        assert not isolation.func.body.block.alloc_buffers


@pytest.mark.parametrize("seed", range(100, 118))
def test_run_time_sizes_may_be_zero_and_rows_may_collide(isolate, seed):
    nest = disguised_product(seed, run_time=True)
    func = import_text(nest.text)
    rng = np.random.default_rng(seed)
    data = {
        p.key: rng.integers(-(2**31), 2**31, [int(x) for x in p.shape], np.int32)
        for p in parameters_of(func)
    }
    m, n, k = nest.sizes
    sizes = [(m, n, k, 16), (m, n, k, 2), (m, n, k, 0), (m, n, 0, 16), (0, n, k, 16), (2, 1, 3, 4)]
    cases = [data | {f"arg{x}": size for x, size in enumerate(case)} for case in sizes]
    (product,) = isolate(func, cases).products
    assert product.k.name == "size_k"
    assert {product.m.name, product.n.name} == {"size_i", "size_j"}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "reason"), NEAR_MISSES.items())
def test_a_near_miss_is_left_alone_with_its_reason(isolate, kind, reason, seed):
    nest = near_miss(seed, kind)
    isolation = isolate(import_text(nest.text))
    assert not isolation.products
    (miss,) = isolation.misses
    assert reason in miss.reason
    assert "memref.store" in nest.text.splitlines()[miss.location.line - 1]
