from contextlib import closing

import pytest

from tests.proof.launcher import Launcher


@pytest.fixture(scope="session")
def launcher(scrubbed_environment):
    with closing(Launcher()) as launcher:
        yield launcher
