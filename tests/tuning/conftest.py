import shutil

import pytest
from support.tuning import matmul

import tvm_cgra
from tvm_cgra import tuning


@pytest.fixture(scope="session")
def func():
    return tvm_cgra.import_text(matmul())


@pytest.fixture(scope="session")
def finished_run(func, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return folder, tuning.tune(func, folder, trials=6, seed=5)


@pytest.fixture
def database(finished_run, tmp_path):
    """A database of six trials of `func`, to change at will."""
    return shutil.copytree(finished_run[0], tmp_path / "the database")
