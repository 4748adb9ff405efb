import pytest
from tvm import s_tir

from tvm_cgra import host
from tvm_cgra.analysis import isolate_products
from tvm_cgra.analysis.contraction import read_contraction


@pytest.fixture
def isolate():
    """Isolate a function, and check that it is well formed and computes what it did."""

    def checked(func, cases=None):
        isolation = isolate_products(func)
        schedule = s_tir.Schedule(isolation.func)
        for product in isolation.products:
            read_contraction(schedule.get(schedule.get_sblock(product.block)))
        before, after = host.Executable(func), host.Executable(isolation.func)
        for inputs in cases or host.sample_inputs(func):
            host.check_equal(before(inputs), after(inputs), "the isolated function")
        return isolation

    return checked
