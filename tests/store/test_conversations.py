import itertools
import json
import random

import pytest

from agentdb.core.events import MESSAGE, Event
from agentdb.core.redaction import Redactor
from agentdb.store.conversations import Conversations
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.written_runs import WrittenRun, says

SYSTEM = says("system", "Be brief. " * 20)

# From an agent's history and its turn, the messages that it sends.
HABITS = {
    "growing": lambda history, turn: [SYSTEM, *history],
    "window": lambda history, turn: [SYSTEM, *history[-15:]],
    "clock": lambda history, turn: [says("system", f"It is {turn} o'clock."), *history],
    "clock and window": lambda history, turn: [says("system", str(turn)), *history[-15:]],
    "reminder": lambda history, turn: [*history, SYSTEM],
    "wandering": lambda history, turn: [SYSTEM, *history] if turn % 2 else [*history, SYSTEM],
    "summary": lambda history, turn: [
        says("user", f"Up to {turn // 9}"),
        *history[turn // 9 * 18 :],
    ],
}


def converse(store, habits, seed, repeats=0.0, retries=0.0, turns=40):
    """Interleaves one conversation for each habit, and checks every context that is read back."""
    chance, run, sent = random.Random(seed), WrittenRun(store), {}
    histories, words = [[] for _ in habits], itertools.count()

    def text():
        return (
            "OK" if chance.random() < repeats else f"word {next(words)} " * chance.choice((1, 30))
        )

    for turn in range(turns):
        answers = []
        for habit, history in chance.sample(list(zip(habits, histories, strict=True)), len(habits)):
            history.append(says("user", text()))
            messages = HABITS[habit](history, turn)
            while chance.random() < retries:
                run.start_model(messages)
                sent[len(sent) + 1] = messages
            answers.append((history, run.start_model(messages)))
            sent[len(sent) + 1] = messages
        for history, answer in chance.sample(answers, len(answers)):
            history.append(says("assistant", text()))
            answer(history[-1]["content"])
    recording = run.end()
    assert {n: recording.input(s.start)["messages"] for n, s in recording.steps.items()} == sent
    return recording


def test_json_in_a_tools_message_is_shared_with_its_result(tmp_path):
    result, redactor = {"text": 'a "quoted" line\n' * 20}, Redactor()
    message = {"role": "tool", "content": json.dumps(result)}
    conversations = Conversations(redactor)
    reading = conversations.read([message], lambda turn: [turn])
    _, events = conversations.request(conversations.continued_by(reading), reading.drafts, 2)
    with Store(tmp_path / "a.db", create=True) as store:
        store.append("a", [Event("step.ended", step=1, value=redactor.dump(result)), *events])
        assert store.rows("SELECT count(*) FROM content") == [(1,)]
        [(content,)] = store.rows("SELECT content FROM messages")
        recording = Recording(store, "a")
        assert json.loads(content) == message["content"]
        assert recording.message(recording.messages[1]) == reading.drafts[0].message() == message


def test_a_growing_conversation_writes_each_message_once(store):
    recording = converse(store, ["growing"], 0, repeats=0.5, retries=0.3)
    assert store.rows("SELECT count(*), max(conversation) FROM messages") == [(81, 1)]
    assert {len(step.start.data["context"]) for step in recording.steps.values()} == {1}


@pytest.mark.parametrize("repeats", [0, 0.4, 1])
@pytest.mark.parametrize("habit", HABITS)
def test_events_grow_linearly(store, habit, repeats):
    recording = converse(store, [habit], 1, repeats, retries=0.2, turns=60)
    assert len(recording.events(MESSAGE)) <= 4 * 60


@pytest.mark.parametrize("seed", range(12))
def test_interleaved_conversations_grow_linearly(store, seed):
    habits = random.Random(seed).choices(list(HABITS), k=3)
    recording = converse(store, habits, seed, repeats=seed % 3 / 4, retries=0.2)
    assert len(recording.events(MESSAGE)) <= 4 * 40 * 3


def test_interleaved_conversations_are_told_apart(store):
    converse(store, ["growing", "growing", "window"], 0)
    sizes = store.rows("SELECT count(*) FROM messages GROUP BY conversation")
    assert sizes == [(81,)] * 3


def test_any_sequence_of_requests_is_read_back(store):
    chance, run, sent = random.Random(0), WrittenRun(store), {}
    few = [says(role, text) for role in ("user", "assistant") for text in ("a", "b", None)]
    few.append(says("user", "a", name="ann"))
    for _ in range(300):
        messages = chance.choices(few, k=chance.randrange(8))
        sent[run.model(messages, chance.choice("ab"))] = messages
    recording = run.end()
    assert {n: recording.input(s.start)["messages"] for n, s in recording.steps.items()} == sent
