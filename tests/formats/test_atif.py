import json

import pytest

from agentdb.formats.importing import import_traces
from agentdb.formats.readers import atif

PROMPT = {"step_id": 1, "source": "user", "message": "Sort the files"}


def trajectory(*steps, **fields):
    agent = {"name": "sorter", "version": "1", "model_name": "openai/gpt-4o"}
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": "s",
        "agent": agent,
        "steps": list(steps),
        **fields,
    }


def step(text, *results, **fields):
    metrics = {"prompt_tokens": 100, "completion_tokens": 5}
    observation = {"results": list(results)}
    return {
        "source": "agent",
        "message": text,
        "metrics": metrics,
        "observation": observation,
    } | fields


def calling(text, **result):
    call = {"tool_call_id": "c", "function_name": "ls", "arguments": {"path": text}}
    return step(text, {"source_call_id": "c", "content": text, **result}, tool_calls=[call])


def test_steps_become_calls_and_the_verdict_a_tag(importer):
    steps = PROMPT, calling("a"), calling("b", extra={"is_error": True}), step("done")
    totals = {"total_prompt_tokens": 999, "extra": {"verdict": "PASS"}}
    importer.take([trajectory(*steps, final_metrics=totals)])
    assert importer.totals() == (1, 3, 2, 1, 300, 15)
    assert importer.rows("SELECT name FROM runs") == [("sorter: Sort the files",)]
    assert importer.rows("SELECT DISTINCT provider, model FROM model_calls") == [
        ("openai", "gpt-4o")
    ]
    assert importer.rows("SELECT result, error FROM tool_calls") == [('"a"', None), ('"b"', "b")]
    assert importer.rows("SELECT value FROM tags WHERE key = 'verdict'") == [("PASS",)]


def test_a_trajectory_grows_but_another_trial_with_its_session_id_is_another_run(importer):
    steps = [PROMPT, calling("a"), calling("b"), step("done")]
    for cut in range(1, len(steps) + 1):
        importer.take([trajectory(*steps[:cut])])
    assert importer.totals() == (1, 3, 2, 0, 300, 15)
    assert importer.rows("SELECT count(*) FROM messages") == [(6,)]
    importer.take([trajectory(PROMPT, calling("a"), step("gave up"))])
    assert importer.totals() == (2, 5, 3, 0, 500, 25)


@pytest.mark.parametrize("order", ["t", "t.cont-1 t", "helper t t.cont-1", "folder"])
def test_the_files_of_a_run_count_once_in_any_order(importer, order):
    delegated = calling("a", subagent_trajectory_ref=[{"trajectory_path": "helper.json"}])
    files = {
        "t": trajectory(PROMPT, delegated, continued_trajectory_ref="t.cont-1.json"),
        "t.cont-1": trajectory(step("earlier", is_copied_context=True), step("done")),
        "helper": trajectory(PROMPT, step("helped")),
    }
    paths = {name: importer.write([each], f"job/{name}.json") for name, each in files.items()}
    for name in order.split():
        import_traces(importer.store, [paths.get(name, importer.folder / "job")])
    assert importer.totals() == (1, 3, 1, 0, 300, 15)
    parents = "SELECT parent_step FROM events WHERE kind = 'step.started' ORDER BY step"
    assert importer.rows(parents) == [(None,), (None,), (2,), (None,)]


def test_embedded_sub_agents_count_once_and_a_dispatch_is_no_model_call(importer):
    dispatch = calling("a", subagent_trajectory_ref=[{"trajectory_id": "x"}] * 2)
    embedded = [trajectory(PROMPT, step("helped"), trajectory_id=name) for name in "xy"]
    importer.take(
        [trajectory(PROMPT, dispatch | {"llm_call_count": 0}, subagent_trajectories=embedded)]
    )
    assert importer.totals() == (1, 2, 1, 0, 200, 10)


@pytest.mark.parametrize("reference", ["../other.json", "absolute", "link.json", "gone.json", "\0"])
def test_a_reference_is_not_followed_out_of_the_folder(importer, reference):
    other = importer.write([trajectory(step("outside"))], "other.json")
    (importer.folder / "job").mkdir()
    (importer.folder / "job/link.json").symlink_to(other)
    reference = str(other) if reference == "absolute" else reference
    summary = importer.take(
        [trajectory(PROMPT, step("a"), continued_trajectory_ref=reference)], "job/t.json"
    )
    assert importer.totals()[1] == 1
    assert "not in its folder" in summary.warnings[0]


def test_references_in_a_circle_end(importer):
    importer.write([trajectory(step("b"), continued_trajectory_ref="a.json")], "b.json")
    importer.take([trajectory(PROMPT, step("a"), continued_trajectory_ref="b.json")], "a.json")
    import_traces(importer.store, [importer.folder / "b.json"])
    assert importer.totals()[:2] == (1, 2)


def test_a_result_in_a_step_of_its_own_finds_its_call(importer):
    observation = {"type": "tool_result", "content": "denied", "result": {"success": False}}
    early = {"source": "system", "message": "Tool result for c1", "observation": observation}
    asked = step("writing", tool_calls=[{"id": "c1", "name": "Write", "arguments": {}}])
    importer.take(json.dumps(trajectory(PROMPT, early, asked, schema_version="1.4"), indent=2))
    assert importer.rows("SELECT name, error FROM tool_calls") == [("Write", "denied")]


def test_other_formats_are_not_claimed():
    for head in ([], [None], [{"steps": 3, "agent": 1}], [{"steps": [{}], "schema_version": 1}]):
        assert not atif.detect(head)
