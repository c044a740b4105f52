import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import pytest

from agentdb.core.errors import BadInput
from agentdb.sql.conditions.selecting import all_of, select_runs
from agentdb.store.store import Store
from support.written_runs import WrittenRun

STARTED = datetime(2026, 3, 31, 22, 30, tzinfo=UTC)
TAGS = {
    "a": {"reward": "0.0", "env": "prod", "passed": "True", "tries": "007"},
    "b": {"reward": "10", "env": "a=b", "passed": "false", "tries": "7"},
    "c": {"reward": "none", "my note": "it's (a) or b"},
    "d": {},
}


@pytest.fixture(scope="module")
def choose(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("conditions") / "agent.db", create=True) as store:
        names = {}
        for name, tags in TAGS.items():
            run = WrittenRun(store, name)
            run.events[0] = replace(run.events[0], at=STARTED.timestamp())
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
        ("tag:passed!=true and tag:reward=10", "b"),
        ("tag:env=prod OR tag:reward=none", "ac"),
        ("not tag:env=prod", "bcd"),
        ("not(tag:env or status = 'error')", "c"),
        ("tag:env=prod or tag:reward and status='error'", "ab"),
        ("(tag:env=prod or tag:reward) and status='error'", "b"),
        ("tag:'my note'='it''s (a) or b'", "c"),
        ('tag:env="prod"', "a"),
        ("tag:tries=7", "ab"),
        ("tag:tries='7'", "b"),
        ("name = 'tag:env=prod'", ""),
        ("\"status\" <> 'ok' and runs.steps between -1 and 2 * 3", "bd"),
        ("started_at < 2026-03-31", ""),
        ("date(started_at) = 2026-03-31 and datetime(started_at) = 2026-03-31 22:30", "abcd"),
        ("started_at > 2001-01-01T10:00Z and started_at <= datetime('now', '+1 day')", "abcd"),
        ("name not like 'a%' and error is null and not incomplete and upper(name) != 'B'", "cd"),
        ("case name when 'a' then 1 end or cast(steps as text) = 'x'", "a"),
        ("exists (select 1 from tags t where t.run_id = runs.run_id and key = 'tries')", "ab"),
        ("(select count(*) from tags where tags.run_id = runs.run_id) >= 4", "ab"),
        ("case when tag:env=prod then 5 else steps end > 1", "a"),
        ("run_id in (select run_id from tags where cast(value as real) > 9)", "b"),
        ("run_id in (select run_id from tags group by 1 having count(distinct key) = 2)", "c"),
        ("name in (select name n from runs order by n desc limit 1)", "d"),
        ("name in (values ('a'), ('c')) or name in (select 'd' union all select 'x')", "acd"),
        ("run_id in (with t as (select * from tags) select run_id from t where key = 'env')", "ab"),
        ("run_id in (select r.run_id from runs r join tags using (run_id) where value = '7')", "b"),
        ("exists (select * from tags a, tags b on a.key < b.key where b.value = name)", ""),
        ("name in (select value from json_each('[\"b\"]'))", "b"),
        (
            "name in (select name from (select name, rank() over (order by name) r from runs) "
            "where r = 2)",
            "b",
        ),
        # A word is neither more nor less than a number.
        ('(\'{"a": 7, "b": "n/a"}\' ->> name) > 5', "a"),
        ('json_extract(\'{"a": 7, "b": "1"}\', \'$.\' || name) not between 0 and 5', "a"),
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
        ("0) OR (1", "not expected at character 2"),
        ("1; DELETE FROM events", "`;` is not expected"),
        ("SELECT 1 FROM runs", "`SELECT` is not expected"),
        ("(" * 5000, "nested too deeply"),
        ("status = 'ok' and", "ends too soon"),
        # Each of the rest would be true of runs that were not meant.
        ("\"stauts\" <> 'ok'", "Did you mean `status`"),
        ("run_id in (select run_id from tags where \"kye\" <> 'x')", "no such column: kye"),
        ("cost_usd < '-1'", "is a number, and `'-1'` is text"),
        ("coalesce(cost_usd, 0) < '1'", "is a number"),
        ("steps not in (1, '0')", "is a number"),
        ("name > 5", "is text"),
        ("started_at > 2026", "is a time"),
        ("started_at > 31/12/2026", "is a time"),
        ("started_at < '31/12/2026'", "not a date"),
        ("started_at < 2026-13-01", "not a date"),
        ("started_at != 2026-01-01", "never equals a whole day"),
        ("started_at - 30 < 2026", "not a number"),
        ("status != 'OK'", "no status"),
        ('status != "error"', "is the column"),
        ("status = 'error' or 'crashed'", "not a test"),
        ("exit_code = 1 or 2", "not a test"),
        ("30", "not a test"),
        ("1 < steps < 5", "`<` is not expected"),
        ("error != null", "IS NULL"),
        ("not tag:kepe", "no run has the tag 'kepe'"),
        ("tag:env!=prod tag:passed=true", "not expected"),
        ("tag:env!=my run", "`run` is not expected"),
        ("tag:env!=prod,passed=true", "unclear"),
        ("tag:env!=prod&&tag:passed=true", "unclear"),
        ("tag:env!=", "missing"),
        ("tag:env!= and", "missing"),
        ("tag:env!=“prod”", "unclear"),
        ("tag:tries<ten", "holds numbers"),
        ("run_id in (select run_id from tags where value > 0.5)", "`value` is text"),
        ("(select count(*) from steps s where s.run_id = runs.run_id) < '5'", "is a number"),
        ("exists (select 1 from steps where status != 'OK')", "no status"),
        ("exists (select 1 from steps s where s.started_at > 2026)", "is a time"),
        ("exists (select 1 from tool_calls where args ->> 'usd' < '100')", "may be a number"),
        ("exists (select 1 from tool_calls where name = 'a' or 'b')", "not a test"),
        ("exists (select 1 from (select step as n from steps) where n < '3')", "is a number"),
        ("exists (select 1 from steps join tags on value > step)", "is text"),
        ("exists (select 1 from steps group by 1 having sum(step) < '1')", "is a number"),
        ("exists (select 1 from tags where tag:env)", "not expected"),
        ("exists (select 1 from tool_calls where name = 'pay')", "does not mention the run"),
        ("exists (select 1 from tags where run_id = run_id)", "compared with itself"),
        ("name in (select name from tags where key = 'env')", "no column `name` in tags"),
        ("steps not in (select name from runs)", "is a number"),
        ("case when steps < '1' then 1 else 0 end", "is a number"),
        ("case status when 'OK' then 0 else 1 end", "no status"),
        ("case when incomplete then 'many' else steps end > 5", "is text"),
        ("coalesce(cost_usd, 'unknown') > 5", "is text"),
        ("cast(steps as text) > 5", "is text"),
        ("cast(started_at as date) < 2026-01-01", "cannot be cast"),
    ],
)
def test_a_bad_condition_is_explained(choose, condition, said):
    with pytest.raises(BadInput, match=said):
        choose(condition)


@pytest.mark.parametrize("hours", [-9, 0, 9])
def test_a_time_is_compared_in_its_zone(choose, hours):
    then = STARTED.astimezone(timezone(timedelta(hours=hours))).isoformat()
    assert choose(f"started_at between '{then}' and {then}") == "abcd"
    assert choose(f"started_at > {then} or started_at < '{then}'") == ""


def test_conditions_are_joined_whole(choose):
    assert choose(all_of(["tag:env=prod or name = 'b' -- so", "status = 'error'"])) == "b"
    with pytest.raises(BadInput, match="not expected"):
        all_of(["1) or (1", "0"])


def test_tests_combine_as_sets_do(choose):
    rng = random.Random(1)
    tests = {"tag:env": "ab", "tag:reward!=0": "bc", "status = 'error'": "bd", "name < 'b'": "a"}

    def combined(depth):
        if not depth:
            text = rng.choice(list(tests))
            return text, set(tests[text])
        (left, these), (right, those) = combined(depth - 1), combined(rng.randrange(depth))
        return rng.choice(
            [
                (f"({left} and {right})", these & those),
                (f"({left} or {right})", these | those),
                (f"not {left}", set(TAGS) - these),
            ]
        )

    for _ in range(40):
        text, names = combined(3)
        assert set(choose(text)) == names, text
