from contextlib import ExitStack

import pytest

from agentdb.store.store import Store
from support.postgres import new_database


@pytest.fixture
def server(postgres):
    return new_database(postgres)


@pytest.fixture(params=["sqlite", "postgresql"])
def remote(request, tmp_path):
    """The URL of a remote that has yet to be made."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/team.db"
    return request.getfixturevalue("server")


@pytest.fixture
def store_of(tmp_path):
    """Makes a person's own store."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(Store(tmp_path / f"{name}.db", create=True))
