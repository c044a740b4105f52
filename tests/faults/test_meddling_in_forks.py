"""A store that is deleted while a fork or a replay is using it."""

import shutil

import pytest

from support.faults import assert_kept, assert_sound
from support.project import AGENTDB


@pytest.mark.parametrize("view", ["", "journal"])
@pytest.mark.parametrize("command", [("fork", "first", "--at", 1, "--name", "fork"), ("replay",)])
def test_it_is_put_back(project, tmp_path, view, command):
    project.env |= {"AGENTDB_VIEW": view, "XDG_STATE_HOME": str(tmp_path / "state")}
    project.agentdb("run", "--name", "first", "agent.py", "2", "wait", "2")
    with project.start(AGENTDB, *command) as again:
        assert [again.stdout.readline() for _ in range(3)] == ["1\n", "2\n", "waiting\n"]
        shutil.rmtree(project.db.parent)
        _, errors = again.communicate("\n")
    assert again.returncode == 0 and errors.count("has been put back") == 1, errors
    for name in ("first", "fork") if command[0] == "fork" else ("first",):
        assert assert_kept(project, name, "1 2 3 4")["status"] == "ok"
    assert_sound(project)
