import pytest

from tests.support.gates import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
