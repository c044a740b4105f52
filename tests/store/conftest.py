import pytest

from agentdb.store.store import Store


@pytest.fixture
def path(tmp_path):
    return tmp_path / ".agentdb" / "agent.db"


@pytest.fixture
def store(path):
    with Store(path, create=True) as store:
        yield store
