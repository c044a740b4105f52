import re
import shutil

import pytest

from agentdb.store.store import Store
from support.project import AGENTDB

FULL = '[tool.agentdb]\ndurability = "full"'


@pytest.mark.parametrize(
    ("settings", "variable", "level"),
    [("", "", 1), (FULL, "", 2), ("", "full", 2), (FULL, "normal", 1)],
)
def test_the_variable_overrides_the_setting(project, monkeypatch, settings, variable, level):
    project.write("pyproject.toml", settings)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("AGENTDB_DURABILITY", variable)
    with Store(create=True) as store:
        assert store.rows("PRAGMA synchronous") == [(level,)]


def test_a_misspelt_value_stops_a_recording_but_not_a_reader(project, launcher):
    launcher.run(project, "run", "agent.py", "1")
    project.env["AGENTDB_DURABILITY"] = "ful"
    refused = launcher.run(project, "run", "agent.py", "1", code=2)
    assert """AGENTDB_DURABILITY must be "normal" or "full", not 'ful'""" in refused.errors
    launcher.run(project, "ls")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_each_step_is_on_the_disk_before_it_is_acknowledged(project):
    if project.execute("strace", "true", code=None).returncode:
        pytest.skip("this system does not let a process be traced")
    project.write("pyproject.toml", FULL)
    tracing = ("strace", "-y", "-o", "calls", "-e", "trace=fsync,fdatasync,write,pwrite64")
    project.execute(*tracing, AGENTDB, "run", "agent.py", "10")
    calls = (project.path / "calls").read_text()
    *before_each, _ = re.split(r"^write\(1<", calls, flags=re.M)
    assert len(before_each) == 10
    for part in before_each:
        assert "sync" in re.findall(r"^(\w+)\(\d+<[^>]*-wal>", part, re.M)[-1]
    for folder in (project.db.parent, project.path):
        assert re.search(rf"sync\(\d+<{re.escape(str(folder))}>\)", before_each[0])
