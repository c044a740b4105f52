"""Each format, as the program that it is meant for reads it, and the command."""

import base64
import gzip
import json
import re
import stat

import pytest
import redbg
from google.protobuf.json_format import ParseDict
from markdown_it import MarkdownIt
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentdb.archive import export as exports
from agentdb.core.errors import BadInput
from agentdb.core.text import printable
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.exporting import HOSTILE, PNG, chat, exported, hostile, refund
from support.sample_runs import whole_run
from support.written_runs import WrittenRun


@pytest.fixture
def store(project):
    with Store(project.db, create=True) as store:
        yield store


@pytest.mark.parametrize("to", exports.FORMATS)
def test_no_format_can_act_on_a_terminal(store, to):
    text = exported(to, hostile(store))
    assert text == printable(text)


@pytest.mark.parametrize("to", exports.FORMATS)
def test_a_run_with_no_steps(store, to):
    assert "idle" in exported(to, WrittenRun(store, "idle").end())


def session(recording, folder):
    exports.export_file([recording], "redbg", path := str(folder / f"{recording.run_id}.jsonl.gz"))
    return redbg.Session.load(path)


def test_redbg_steps_through_a_run_and_finds_the_divergence(store, tmp_path):
    a, b = (session(refund(store, currency), tmp_path) for currency in ("usd", "eur"))
    assert (a.agent, a.status) == ("refund-usd", "ok")
    steps = [(step.tool, step.ok) for step in a.steps]
    assert steps == [("get_order", True), ("refund", True), ("bank", False)]
    assert a.steps[0].args == {"order_id": "A1"}
    assert a.steps[0].prompt_ctx["text"] == "Refund order A1."
    assert a.responses[-1]["text"] == "It is on its way."
    assert "output DIFFERS" in redbg.render_diff(a, b, use_color=False)
    assert "DIFFERS" not in redbg.render_diff(a, session(refund(store), tmp_path), use_color=False)


def test_redbg_opens_a_run_that_is_still_going(store, tmp_path):
    opened = session(hostile(store), tmp_path)
    assert (opened.status, [step.ok for step in opened.steps]) == (None, [True, False, None])


def official_spans(text):
    """OTLP's JSON differs from protobuf's only in having ids in hex."""

    def with_base64_ids(fields):
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
        return fields

    request = ParseDict(json.loads(text, object_hook=with_base64_ids), ExportTraceServiceRequest())
    return [list(each.scope_spans[0].spans) for each in request.resource_spans]


def test_otlp_is_what_the_official_parser_takes(store):
    store.append("timed", whole_run())
    text = exported("otlp", refund(store), hostile(store), Recording(store, "timed"))
    (root, model, _, outer, bank, _), odd, timed = official_spans(text)
    assert (root.name, model.name) == ("invoke_agent refund-usd", "chat m")
    assert (len(root.trace_id), len(root.span_id)) == (16, 8)
    assert (model.parent_span_id, bank.parent_span_id) == (root.span_id, outer.span_id)
    assert (bank.status.code, bank.status.message) == (2, "Timeout: no answer")
    assert [span.status.code for span in odd] == [0, 1, 1, 2, 1, 0, 0]
    assert timed[0].start_time_unix_nano == 1_750_000_000_125_000_000
    assert timed[0].end_time_unix_nano == 1_750_000_009_125_000_000


def test_otlp_imports_again_with_the_same_totals(store, importer):
    importer.take(exported("otlp", refund(store), chat(store, 3)), "trace.json")
    assert importer.totals() == (2, 5, 6, 1, 500, 50)
    for sql in (
        "SELECT name, args, result, error FROM tool_calls ORDER BY 1, 2",
        "SELECT steps, status, cost_usd FROM runs ORDER BY 1",
    ):
        assert importer.rows(sql) == store.rows(sql)


def markdown_structure(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    flat = [each for token in tokens for each in (token, *(token.children or []))]
    return [(each.type, each.content if each.type == "text" else None) for each in flat]


def test_markdown_tells_the_story_once(store):
    text = exported("md", refund(store))
    assert "| `ok` | `5` | `200` | `20` | `$0.02` | `unknown` |" in text
    assert "- Step 4, `bank`: `Timeout: no answer`" in text
    assert text.count("Refund order A1.") == text.count("It is on its way.") == 1


@pytest.mark.parametrize("text", [HOSTILE, "`", "```", "a\n\n- b", "\\", "~~~\n<b>"])
def test_recorded_text_has_no_say_in_the_structure_of_markdown(store, text):
    odd, tame = (exported("md", hostile(store, each)) for each in (text, "tame"))
    assert markdown_structure(odd) == markdown_structure(tame)
    assert PNG not in odd


def test_markdown_says_how_much_of_a_value_it_left_out(store):
    run = WrittenRun(store)
    run.tool("read", {}, "word " * 1000)
    assert "*1,000 more characters left out.*" in exported("md", run.end())


def test_mermaid_draws_nested_and_failed_calls(store):
    lines = [line.strip() for line in exported("mermaid", refund(store)).splitlines()]
    assert lines[:2] == ["sequenceDiagram", "participant agent as refund-usd"]
    assert lines[10:14] == [
        "agent->>p3: 3.",
        "p3->>p4: 4. amount=5",
        "p4--xp3: 4. Timeout#58; no answer",
        "p3-->>agent: 3. queued",
    ]


@pytest.mark.parametrize("start", range(0, len(HOSTILE), 50))
def test_recorded_text_is_only_ever_a_label_in_mermaid(store, start):
    _, *lines = exported("mermaid", hostile(store, HOSTILE[start:])).splitlines()
    statement = r"participant \w+ as|\w+(->>|-->>|--x)\w+:|Note over agent:"
    assert len(lines) == 17
    for line in lines:
        assert re.fullmatch(rf"    ({statement}) (#\d+;|[^#;%<>:`$&@\\])+", line)


def test_a_long_diagram_stays_within_what_mermaid_draws(store):
    text = exported("mermaid", chat(store, 400))
    assert len(text) < 50_000
    assert re.search(r"Note over agent: \d+ more steps not drawn", text)


@pytest.mark.parametrize(
    ("path", "to"),
    [
        (None, "jsonl"),
        ("a.jsonl.gz", "jsonl"),
        ("a.redbg.jsonl", "redbg"),
        ("a.otlp.json.gz", "otlp"),
        ("A.HTML", "html"),
        ("a.mmd", "mermaid"),
    ],
)
def test_the_ending_names_the_format(path, to):
    assert exports.format_of(path) == to


def test_the_command_writes_a_private_file_that_is_itself_a_run(project, store):
    refund(store)
    assert project.agentdb("export", "-o", "run.jsonl.gz").stdout == ""
    file = project.path / "run.jsonl.gz"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert gzip.decompress(file.read_bytes()).decode() == project.agentdb("export").stdout
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    report = project.agentdb("export", file.name, "--to", "md", env=ascii_only).stdout
    assert report.startswith("# Run `refund-usd`")
    assert " · " in report
    refused = project.agentdb("export", file.name, "-o", file.name, code=2)
    assert "is the trace that is being read" in refused.stderr


def test_a_failed_export_leaves_the_old_file(store, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (old := folder / "page.html").write_text("old")
    with pytest.raises(BadInput, match="html format takes at most 2 runs, not 3"):
        exports.export_file([refund(store)] * 3, "html", str(old))
    assert (list(folder.iterdir()), old.read_text()) == ([old], "old")


def test_where_a_file_cannot_go(project, store):
    run = refund(store)
    (link := project.path / "link.md").symlink_to(project.db)
    for path in (project.db, f"{project.db}-wal", link):
        with pytest.raises(BadInput, match="belongs to a store"):
            exports.export_file([run], "md", str(path))
    for path in (project.path, project.path / "no" / "such.md"):
        with pytest.raises(BadInput, match="Cannot write"):
            exports.export_file([run], "md", str(path))
    assert project.rows("SELECT steps FROM runs") == [(5,)]
