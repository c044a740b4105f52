import sys
import tempfile

import pytest

from support.faults import AGENT
from support.launcher import Launcher
from support.project import Project

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*"]


@pytest.fixture(scope="session")
def launcher(isolated_environment):
    made = Launcher()
    yield made
    made.close()


@pytest.fixture
def project(tmp_path):
    """With the agent, and folders of its own for temporary files and sockets."""
    made = Project(tmp_path / "project")
    made.write("agent.py", AGENT)
    (tmp_path / "tmp").mkdir()
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # short, as a socket's path must be
        made.env = {"TMPDIR": str(tmp_path / "tmp"), "AGENTDB_SOCKETS": sockets}
        yield made
