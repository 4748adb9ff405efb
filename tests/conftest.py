from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's test material beside the checkout, where there is one."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "strela.md").exists():
        pytest.skip("../shared is absent")
    return folder
