import os
import shutil
import sys
from contextlib import chdir, closing
from pathlib import Path

import pytest

from agentdb.cli import run
from agentdb.launch import evaluate, fork, replay
from support.commands import in_process
from support.model_server import ModelServer
from support.project import Project
from support.refunds import refund_script
from support.zygote import Zygote


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The project that the docs tell of. Its last run is `bad`."""
    project = Project(tmp_path_factory.mktemp("docs") / "shop")
    for name in ("agent.py", "refund_agent.py"):
        shutil.copy(Path(__file__).with_name("refund_agent.py"), project.path / name)
    project.write("my_package/agent.py", "print('Hello')")
    project.write("orders.c", "\n".join(f"int total{n};" for n in range(20)))
    project.write("prompt.txt", "You handle refunds.")
    project.write("report.sql", "SELECT name FROM runs")
    with (
        ModelServer(refund_script) as server,
        closing(Zygote()) as zygote,
        pytest.MonkeyPatch.context() as patch,
    ):
        secrets = {"SHOP_PIN": "pin-83920174", "SHOP_PHRASE": "open sesame, please"}
        for name, value in {**server.env, **secrets, "AGENTDB_DRIVER": "cli"}.items():
            patch.setenv(name, value)
        patch.setattr(run, "become", lambda plan: sys.exit(zygote.execute(plan).exit_code))
        for module in (evaluate, fork, replay):
            patch.setattr(module, "execute", zygote.execute)
        with chdir(project.path):
            assert in_process("run", "--name", "good", "--tag", "suite=golden", "agent.py") == 0
            assert in_process("run", "--name", "bad", "agent.py", 5) == 1
            for args in (
                ("tag", "good", "reward=1", "task_id=1"),
                ("tag", "bad", "reward=0", "task_id=1", "passed=false"),
                ("export", "good", "-o", "monday.jsonl"),
                ("export", "bad", "-o", "tuesday.jsonl"),
                ("export", "bad", "-o", "trace.jsonl.gz"),
                ("break", "add", "get_order", "--if", "False"),
                ("break", "add", "get_rate", "--if", "False"),
                ("sql", "SELECT count(*) FROM runs"),
            ):
                assert in_process(*args) == 0
            os.mkdir("traces")
            shutil.copy("monday.jsonl", "traces")
            shutil.copy(project.db, "backup.db")
        yield project


@pytest.fixture
def shop(prepared, tmp_path, monkeypatch):
    """A copy, since commands change the store."""
    project = Project(tmp_path / "shop")
    shutil.copytree(prepared.path, project.path, dirs_exist_ok=True)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return project
