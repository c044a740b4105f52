import pytest

from agentdb.analysis.conditions import select_runs
from agentdb.core.errors import BadInput
from agentdb.store.store import Store
from support.written_runs import WrittenRun

TAGS = {
    "a": {"reward": "0.0", "env": "prod"},
    "b": {"reward": "10", "env": "a=b"},
    "c": {"reward": "none"},
    "d": {},
}


@pytest.fixture(scope="module")
def choose(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("conditions") / "agent.db", create=True) as store:
        names = {}
        for name, tags in TAGS.items():
            run = WrittenRun(store, name)
            for key, value in tags.items():
                run.add("tag", name=key, data={"value": value})
            names[run.end("error" if name in "bd" else "ok").run_id] = name
        yield lambda condition: "".join(names[run] for run in select_runs(store, condition))


@pytest.mark.parametrize(
    ("condition", "names"),
    [
        ("tag:reward=0", "a"),
        ("tag:reward != 0", "bc"),
        ("tag:reward>9", "b"),
        ("tag:reward<=1e1", "ab"),
        ("tag:reward", "abc"),
        ("tag:env=a=b", "b"),
        ("tag:other", ""),
        ("status = 'error' -- a comment", "bd"),
        ("name IN ('d', ');', 'a')", "ad"),
        ("run_id IN (SELECT run_id FROM tags WHERE key = 'env')", "ab"),
    ],
)
def test_runs_are_chosen_oldest_first(choose, condition, names):
    assert choose(condition) == names


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        (" ", "is empty"),
        ("tag:=1", "names no tag"),
        ("staus = 'ok'", "Did you mean `status`"),
        ("reward=0", "tag:KEY=VALUE"),
        ("0) OR (1", "not one SQL expression"),
        ("1; DELETE FROM events", "not one SQL expression"),
        ("SELECT 1 FROM runs", "not one SQL expression"),
    ],
)
def test_a_bad_condition_is_explained(choose, condition, said):
    with pytest.raises(BadInput, match=said):
        choose(condition)
