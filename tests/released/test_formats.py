"""What each released format wrote still opens, reads the same, replays and forks."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

import agentdb
from agentdb.launch import replay
from agentdb.store.versioning import FORMAT
from released.surface import HERE, unpack
from support.commands import in_process
from support.model_server import ModelServer
from support.refunds import refund_script
from support.zygote import Zygote

FOLDERS = sorted(HERE.glob("format-*"))
every_format = pytest.mark.parametrize("fixtures", FOLDERS, ids=lambda folder: folder.name)


@pytest.fixture
def model(monkeypatch):
    with ModelServer(refund_script) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.env["OPENAI_BASE_URL"])
        yield server


@pytest.fixture(scope="module")
def replayer():
    with closing(Zygote()) as zygote, pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "execute", zygote.execute)
        yield zygote


def test_every_format_has_fixtures():
    kept = {folder.name for folder in FOLDERS if (folder / "agent.db").exists()}
    assert kept == {f"format-{n + 1}" for n in range(FORMAT)}, "See tests/released/make.py."


@every_format
def test_fixtures_are_small_and_name_no_machine(fixtures):
    assert (fixtures / "agent.db").stat().st_size < 200_000
    text = (fixtures / "runs.jsonl").read_text()
    assert set(re.findall(r'"host": ?"(.*?)"', text)) == {"shop-host"}
    folders = set(re.findall(r"(?<=[\"' ])/[\w.-]+/[\w.-]+", text))
    assert folders <= {"/tmp/shop", "/chat/completions", "/v1/chat"}


def in_any_order(rows, columns):
    return sorted(json.dumps({column: row[column] for column in columns}) for row in rows)


@every_format
@pytest.mark.parametrize("source", ["store", "export"])
def test_old_runs_read_replay_and_fork(
    fixtures, source, model, replayer, tmp_path, monkeypatch, capfd
):
    unpack(fixtures, tmp_path)
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("expected.json").read_text())
    printed = expected["printed"]
    if source == "export":
        Path(".agentdb/agent.db").unlink()
        assert in_process("import", "runs.jsonl") == 0
        del expected["views"]["breakpoints"]  # they belong to the store, not to a run
        for row in expected["views"].get("guard_spend", ()):
            del row["ordinal"]  # it counts events, and an export leaves out a log's earlier lines
    assert in_process("verify") == 0
    assert "Not checked" not in capfd.readouterr().out

    with agentdb.open() as db:
        for view, rows in expected["views"].items():
            columns = list(rows[0]) if rows else []
            found = db.sql(f"SELECT * FROM {view}", engine="sqlite")
            assert in_any_order(found, columns) == in_any_order(rows, columns), view
        [costs] = db.query("cost_by_model")  # through DuckDB
        assert costs["model"] == "gpt-4o-mini"

        for name, output in printed.items():
            assert in_process("replay", name, "--trust") == 0, capfd.readouterr().err
            assert replayer.stdout == output
        assert model.requests == []
        assert not Path("refunds.log").exists()

        capfd.readouterr()
        edit = ("--args", '{"usd": 20}')
        assert in_process("fork", "fixed", "--at", "7", *edit, "--trust") == 0
        assert capfd.readouterr().out.startswith("Refunded 20 USD.")
        assert Path("refunds.log").read_text() == "20\n"
        [request] = model.requests
        said = [message["content"] for message in request["messages"]]
        assert (said[0], said[4]) == ("Be brief.", "Thanks.")  # the old fork's edits
    assert in_process("verify") == 0


def test_a_recording_may_name_a_class_of_agentdbs_that_has_since_moved(project):
    fixtures = HERE / "own-classes"
    project.write("hang_up.py", (fixtures / "hang_up.py").read_text())
    project.agentdb("import", fixtures / "format-2.jsonl")
    assert project.agentdb("replay", "cut", "--trust").stdout == "got b'half'\n"
