import os

import pytest
from hypothesis import settings

from support.project import Project

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test sees the developer's store, keys, proxy or price cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith(("AGENTDB_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_")):
                patch.delenv(name)
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp().parent / "agentdb-cache"))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
