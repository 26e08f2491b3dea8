import pytest

from tests.support.mailboxes import Agent


@pytest.fixture
def agent(tmp_path):
    made = []

    def make(address="elm_dev", repo=tmp_path / "repo", **settings):
        made.append(Agent(repo, tmp_path / "workspaces", address, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()
