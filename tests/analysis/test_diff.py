import json
from itertools import chain, combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdb.analysis.diff.runs import MAX_FIELDS, diff
from agentdb.store.store import Store
from support.written_runs import WrittenRun, asks, says


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("diff") / "agent.db", create=True) as store:
        yield store


def tools(store, *calls, **ending):
    run = WrittenRun(store)
    for call in calls:
        run.tool(*call) if isinstance(call, tuple) else run.tool(call)
    return run.end(**ending)


def chat(store, *turns, system="Help.", last="Done.", **settings):
    run, messages = WrittenRun(store), [says("system", system), says("user", "Go.")]
    for calls in turns:
        run.turn(messages, *calls)
    run.model(messages, last, **settings)
    return run.end()


def overlapping(store, *batches):
    run = WrittenRun(store)
    for batch in batches:
        steps = [run.start(name, args) for name, args, _ in batch]
        for step, (_, _, result) in zip(steps, batch, strict=True):
            run.finish(step, result)
    return run.end()


def changes(found):
    return [row.change + " (consequence)" * row.consequence for row in found.rows]


def first(found, *keys):
    return tuple(found.to_json()["first"][key] for key in keys)


def test_a_changed_result_is_the_cause_and_the_rest_follows(store):
    def refund(cur, usd):
        return chat(
            store,
            [("get_order", {"id": 5}, {"cur": cur})],
            [("get_rate", {"cur": "USD"}, 1), ("get_rate", {"cur": cur}, usd)],
            last=f"Refunded {usd}.",
        )

    found = diff(refund("jpy", 5000), refund("JPY", 35))
    assert first(found, "a", "b", "kind", "name") == (2, 2, "tool", "get_order")
    assert first(found, "path", "a_value", "b_value") == ("result.cur", "jpy", "JPY")
    follows = "arguments changed (consequence)"
    assert changes(found) == ["same", "result changed", follows, "same", follows, follows]


@pytest.mark.parametrize(
    ("b", "expected", "path"),
    [
        ([("f", {"id": 2}, 1), "g"], ["arguments changed", "same"], "args.id"),
        ([("f", {"id": 1}, {"id": 1}), "g"], ["result changed", "same"], "result"),
        ([("f", {"id": 1}, True), "g"], ["result changed", "same"], "result"),
        ([("f", {"id": 1}, None, "boom"), "g"], ["status changed", "same"], "status"),
        ([("h", {"id": 1}, 1), "g"], ["other tool", "same"], "name"),
        ([("f", {"id": 1}, 1), "h", "g"], ["same", "added", "same"], None),
        (["g"], ["removed", "same"], None),
    ],
)
def test_each_kind_of_row(store, b, expected, path):
    found = diff(tools(store, ("f", {"id": 1}, 1), "g"), tools(store, *b))
    assert changes(found) == expected
    assert first(found, "path") == (path,)


def test_order_of_keys_and_of_sets_is_no_difference(store):
    long = "x" * 200
    a = tools(store, ("f", {"a": long, "b": {0, 8}}, {"c": 1, "d": 2.0}))
    b = tools(store, ("f", {"b": {8, 0}, "a": long}, {"d": 2, "c": 1}))
    assert diff(a, b).same


def test_generated_ids_and_signatures_are_left_out_but_a_users_id_is_not(store):
    def run(salt, user_id):
        written = WrittenRun(store)
        reply = [
            {"type": "thinking", "thinking": "Hm.", "signature": salt},
            {"type": "redacted_thinking", "data": salt},
            {"type": "reasoning", "id": salt, "encrypted_content": salt},
            asks("f", id=user_id) | {"extra_content": {"google": {"thought_signature": salt}}},
        ]
        written.model([says("user", "Go.")], reply)
        answer = says("tool", "1", call_id=reply[-1]["id"])
        messages = [says("user", "Go."), says("assistant", reply), answer]
        written.model(messages, "Done.", previous_response_id=salt)
        return written.end()

    assert diff(run("a", 1), run("b", 1)).same
    assert first(diff(run("a", 1), run("b", 2)), "path") == ("result[3].args.id",)


def test_a_changed_prompt_is_a_cause_once(store):
    turns = [[("f", {"n": n}, n)] for n in range(2)]
    found = diff(chat(store, *turns), chat(store, *turns, system="Refuse."))
    assert first(found, "kind", "path", "b_value") == ("model", "messages[0].content", "Refuse.")
    follows = "arguments changed (consequence)"
    assert changes(found) == ["arguments changed", "same", follows, "same", follows]


@pytest.mark.parametrize("setting", ["model", "temperature"])
def test_a_changed_setting_is_a_cause_even_after_another(store, setting):
    a = chat(store, [("f", {}, 1)], **{setting: "low"})
    found = diff(a, chat(store, [("f", {}, 2)], **{setting: "high"}))
    assert changes(found) == ["same", "result changed", "arguments changed"]
    assert [field.path for field in found.rows[2].fields] == [setting, "messages[3].content"]


def test_a_result_passed_on_by_the_program_is_followed(store):
    def run(city, mood):
        written = WrittenRun(store)
        written.tool("locate", result={"city": city})
        written.tool("weather", {"query": f"rain in {city}?"})
        written.model([says("user", f"Describe {city}.")], "Wet.")
        written.tool("log", {"mood": mood})
        return written.end()

    found = diff(run("Oslo", "good"), run("Lima", "bad"))
    assert [row.consequence for row in found.rows] == [False, True, True, False]


def test_a_message_that_only_one_run_drops_is_found(store):
    def run(forget):
        written, messages = WrittenRun(store), [says("system", "Help."), says("user", "Go.")]
        written.turn(messages, ("f", {}, 1))
        written.model(messages[1:] if forget else messages, "Done.")
        return written.end()

    assert first(diff(run(False), run(True)), "a", "path", "missing") == (3, "messages[0]", "b")


def test_results_given_to_the_wrong_calls_are_a_difference(store):
    def run(*results):
        written, reply = WrittenRun(store), [asks("f", n=1), asks("f", n=2)]
        written.model([says("user", "Go.")], reply)
        answers = [says("tool", r, call_id=c["id"]) for c, r in zip(reply, results, strict=True)]
        written.model([says("user", "Go."), says("assistant", reply), *answers], "Done.")
        return written.end()

    for x, y in combinations("abcdef", 2):
        assert first(diff(run(x, y), run(y, x)), "path") == ("messages[2].content",)


def test_sequential_calls_in_another_order_differ(store):
    found = diff(tools(store, "lock", "write"), tools(store, "write", "lock"))
    assert sorted(changes(found)) == ["added", "removed", "same"]


def test_a_call_may_not_leave_its_batch(store):
    w, x, y, z = ((name, {}, 0) for name in "wxyz")
    a = overlapping(store, [x, y], [z, w])
    assert diff(a, overlapping(store, [y], [x], [w], [z])).same
    assert not diff(a, overlapping(store, [y], [z], [x], [w])).same


def in_lanes(store, *calls):
    run = WrittenRun(store)
    for call in calls:
        lane, name = call.split(":")
        run.tool(name, lane=lane)
    return run.end()


def test_threads_too_quick_to_overlap_may_take_turns_in_any_order(store):
    a = in_lanes(store, "1:f", "1:g", "2:h", "10:i", ":end")
    assert diff(a, in_lanes(store, "10:i", "1:f", "2:h", "1:g", ":end")).same


def test_tasks_that_are_awaited_one_by_one_have_an_order(store):
    assert not diff(in_lanes(store, "1:f", "2:g"), in_lanes(store, "1:g", "2:f")).same


def test_another_thread_does_not_hide_a_reordering(store):
    a = in_lanes(store, "2:lock", "2:write", "1:heartbeat")
    found = diff(a, in_lanes(store, "2:write", "2:lock", "1:heartbeat"))
    assert changes(found) == ["same", "removed", "added", "same"]


def test_a_change_among_reordered_parallel_calls_is_one_row(store):
    a = chat(store, [("f", {"n": 1}, 0), ("f", {"n": 2}, 0), ("g", {}, 0)])
    b = chat(store, [("g", {}, 0), ("f", {"n": 9}, 0), ("f", {"n": 1}, 0)])
    found = diff(a, b)
    assert [field.path for field in found.first.fields] == ["result[1].args.n"]
    pairs = [(row.a.number, row.b.number, row.change) for row in found.rows[1:4]]
    assert pairs == [(2, 4, "same"), (3, 3, "arguments changed"), (4, 2, "same")]


def test_concurrent_model_calls_are_told_apart_by_their_whole_request(store):
    def run(*roles):
        written = WrittenRun(store)
        answers = [written.start_model([says("system", r), says("user", "Judge.")]) for r in roles]
        for answer, role in zip(answers, roles, strict=True):
            answer(f"As a {role}, yes.")
        return written.end()

    assert diff(run("critic", "fan"), run("fan", "critic")).same


def test_the_step_inside_is_the_cause_of_its_parents_result(store):
    def run(value):
        written = WrittenRun(store)
        with written.inside("research", value):
            written.tool("fetch", result=value)
        return written.end()

    found = diff(run(1), run(2))
    assert changes(found) == ["result changed (consequence)", "result changed"]
    assert first(found, "name", "depth") == ("fetch", 1)


def test_a_loop_parts_where_its_result_first_differs(store):
    pending, done = ("poll", {}, "pending"), ("poll", {}, "done")
    found = diff(tools(store, pending, pending, done), tools(store, pending, done))
    assert changes(found) == ["same", "result changed", "removed"]


def test_a_loop_stays_in_step_past_changed_calls(store):
    a, b = [("f", {"n": 0})] * 9, [("f", {"n": int(n in (2, 6))}) for n in range(9)]
    rows = diff(tools(store, *a), tools(store, *b)).rows
    assert [row.b.number for row in rows if row.change != "same"] == [3, 7]


def test_equal_steps_with_another_outcome_are_not_the_same(store):
    found = diff(tools(store, "f"), tools(store, "f", status="error", exit_code=3))
    assert changes(found) == ["same"]
    assert first(found, "a", "kind", "path", "b_value") == (None, "run", "exit_code", 3)


@pytest.mark.parametrize(
    ("ignore", "same"),
    [
        (["result.items[*].at", "args.nonce"], True),
        (["result.items", "args"], True),
        (["result.items[*].at"], False),
        (["args.nonce"], False),
    ],
)
def test_ignored_fields_stay_ignored_in_later_requests(store, ignore, same):
    a, b = (chat(store, [("f", {"nonce": n}, {"items": [{"at": n}]})]) for n in (1, 2))
    assert diff(a, b, ignore).same is same


def test_a_message_can_be_ignored_by_its_place(store):
    a, b = (chat(store, [("f", {}, 1)], system=f"It is {hour}:00.") for hour in (9, 10))
    assert diff(a, b, ["messages[0].content"]).same
    assert not diff(a, b, ["messages[1].content"]).same


def test_too_many_fields_are_flagged(store):
    [row] = diff(*(tools(store, ("f", {}, [n] * 500)) for n in (1, 2))).rows
    assert (len(row.fields), row.more_fields) == (MAX_FIELDS, True)


def test_totals(store):
    delta = diff(chat(store, [("f", {}, 1)]), chat(store)).to_json()["delta"]
    assert (delta["cost_usd"], delta["input_tokens"], delta["duration_ms"]) == (-0.01, -100, None)


def test_a_long_conversation_is_read_once(store, monkeypatch):
    turns = [[("f", {"n": n}, "x" * 200 + str(n))] for n in range(200)]
    a, b = chat(store, *turns), chat(store, *turns, system="Refuse.")
    loaded, value = [], store.value
    monkeypatch.setattr(store, "value", lambda event: loaded.append(event) or value(event))
    assert len(diff(a, b).rows) == 401
    assert len(loaded) < 10 * 200


def test_a_diff_holds_no_message_events_and_one_copy_of_equal_data(store):
    a, b = (chat(store, [("f", {}, result)]) for result in (1, 2))
    assert not diff(a, b).same
    assert "messages" not in vars(a) | vars(b)
    assert a.step(1).start.data is b.step(1).start.data


CALL = st.tuples(
    st.sampled_from("fg"), st.fixed_dictionaries({"n": st.integers(0, 2)}), st.booleans()
)
BATCHES = st.lists(st.lists(CALL, min_size=1, max_size=4), max_size=5)


@given(BATCHES, st.randoms(use_true_random=False))
def test_no_order_of_parallel_calls_is_a_difference(store, batches, random):
    shuffled = [random.sample(batch, len(batch)) for batch in batches]
    one_by_one = [[call] for batch in shuffled for call in batch]
    assert diff(chat(store, *batches), chat(store, *shuffled)).same
    assert diff(overlapping(store, *batches), overlapping(store, *shuffled)).same
    assert diff(overlapping(store, *batches), overlapping(store, *one_by_one)).same


@given(st.lists(CALL, max_size=8), st.lists(CALL, max_size=8))
def test_sequential_runs_part_at_their_first_unequal_call(store, a, b):
    found = diff(tools(store, *a), tools(store, *b))
    assert found.same == (a == b)
    shared = next((i for i in range(9) if a[i : i + 1] != b[i : i + 1]), len(a))
    assert changes(found)[:shared] == ["same"] * shared
    assert found.first is (None if a == b else found.rows[shared])


@given(BATCHES, BATCHES, st.sampled_from([chat, overlapping]))
def test_every_step_is_in_one_row_and_the_verdict_is_symmetric(store, x, y, write):
    a, b = write(store, *x), write(store, *y)
    found = diff(a, b)
    assert [row.a.number for row in found.rows if row.a] == list(a.steps)
    assert sorted(row.b.number for row in found.rows if row.b) == list(b.steps)
    assert found.same == diff(b, a).same
    assert json.loads(json.dumps(found.to_json()))["same"] == found.same
    if found.same:
        assert sorted(map(str, chain(*x))) == sorted(map(str, chain(*y)))
