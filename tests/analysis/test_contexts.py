import pytest

from agentdb.analysis.diff.contexts import context_change, tools_by_name
from agentdb.store.store import Store
from support.written_runs import WrittenRun, says


@pytest.fixture
def run(tmp_path):
    with Store(tmp_path / "agent.db", create=True) as store:
        yield WrittenRun(store)


def last_change(run):
    recording = run.end()
    return context_change(recording, recording.steps[len(recording.steps)])


def listed(change):
    return [(message.change, message.index, message.role) for message in change.messages]


def test_the_first_call_has_nothing_to_differ_from(run):
    run.model([says("user", "Go.")], "Done.")
    assert last_change(run) is None


def test_a_sliding_window_drops_and_adds(run):
    messages = [says("system", "Help."), says("user", "Go.")]
    run.turn(messages, ("f", {}, 1))
    run.turn(messages, ("f", {}, 2))
    run.model(messages[:2] + messages[4:], "Done.")
    assert sorted(listed(last_change(run))) == [
        ("added", 2, "assistant"),
        ("added", 3, "tool"),
        ("dropped", 2, "assistant"),
        ("dropped", 3, "tool"),
    ]


def test_a_rewritten_message_shows_both_texts(run):
    run.model([says("system", "Be kind."), says("user", "Go.")], "Where?")
    run.model([says("system", "Be quick."), says("user", "Go."), says("assistant", "Where?")], "OK")
    change = last_change(run)
    assert listed(change) == [("rewritten", 0, "system"), ("added", 2, "assistant")]
    [field] = change.messages[0].fields
    assert (field.path, field.a, field.b) == ("messages[0].content", "Be kind.", "Be quick.")


def test_a_call_is_compared_within_its_own_conversation(run):
    run.model([says("user", "Go.")], "Where?")
    run.model([says("user", "Something else.")], "Yes.")
    run.model([says("user", "Go."), says("assistant", "Where?"), says("user", "Home.")], "OK")
    change = last_change(run)
    assert (change.since, change.same_conversation) == (1, True)


def test_a_new_conversation_is_compared_with_the_previous_call(run):
    run.model([says("user", "One.")], "A", tools=[{"name": "f"}, {"name": "g", "description": "a"}])
    tools = [{"name": "g", "description": "b"}, {"name": "h"}]
    run.model([says("user", "Two.")], "B", model="big", tools=tools, temperature=1)
    change = last_change(run)
    assert (change.since, change.same_conversation) == (1, False)
    paths = ["model", "tools.f", "tools.g.description", "tools.h", "temperature"]
    assert [field.path for field in change.fields] == paths


def test_tools_in_another_order_are_a_change(run):
    for names in ("fg", "gf"):
        run.model([says("user", "Go.")], "OK", tools=[{"name": name} for name in names])
    assert [(field.a, field.b) for field in last_change(run).fields] == [("f g", "g f")]


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": {"name": "f"}},
        {"type": "function", "name": "f"},
        {"name": "f", "input_schema": {}},
        {"input_schema": {"type": "object"}, "name": "f"},
        {"functionDeclarations": [{"name": "f"}]},
    ],
)
def test_each_providers_tools_are_named(tool):
    assert list(tools_by_name([tool])) == ["f"]
