import json

from agentdb.store.store import Store
from support.sample_runs import whole_run


def test_listing_needs_no_store_and_survives_broken_files(project):
    project.write("queries/mine.sql", "SELECT $n -- not $this\n, '$that'")
    project.write("queries/typo.sql", "-- param n intger: How many.\nSELECT $n")
    project.write("queries/latin.sql", "").write_bytes(b"SELECT '\xe9'")
    done = project.agentdb("query", "--json")
    listed = {each["name"]: each for each in json.loads(done.stdout)}
    assert [each["name"] for each in listed["mine"]["parameters"]] == ["n"]
    assert "fork_tree" in listed
    assert "typo.sql" in done.stderr and "latin.sql" in done.stderr
    assert "LIMIT $limit" in project.agentdb("query", "retry_loops", "--show").stdout
    assert not project.db.parent.exists()


def test_a_project_query_from_the_setting_replaces_a_built_in_one(project):
    with Store(project.db, create=True) as store:
        store.append("a1", whole_run())
    project.write("pyproject.toml", '[tool.agentdb]\nqueries = "reports"')
    text = "-- Mine?\r\n-- param note text = 'a: é': A note.\r\nSELECT $note, $run, $n + 1;\r\n"
    project.write("reports/fork_tree.sql", "").write_bytes(text.encode("utf-16"))
    [row] = project.json("query", "fork_tree", "-p", "run=last", "-p", "n=2")
    assert list(row.values()) == ["a: é", "a1", 3]


def test_a_mistyped_choice_gets_a_remark(project):
    with Store(project.db, create=True) as store:
        store.append("a1", whole_run())
    asked = ("query", "slowest_steps", "--engine", "sqlite", "--param")
    assert "one of model, tool, http," in project.agentdb(*asked, "kind=tools").stderr
    assert project.agentdb(*asked, "kind=http").stderr == ""


def test_a_run_may_be_a_trace_file(project):
    chat = [{"role": "user", "content": "Pay in jpy"}, {"role": "assistant", "content": "Done."}]
    project.write("chat.json", json.dumps({"messages": chat}))
    parameters = ["--param", "run=chat.json", "--param", "text=jpy", "--engine", "sqlite"]
    [row] = project.json("query", "first_appearance", *parameters)
    assert (row["step"], row["name"]) == (1, "user")
    assert not project.db.parent.exists()
