"""Files as people save them, and as they get damaged."""

import codecs
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdb.core.errors import BadInput
from agentdb.core.rebuild import rebuild
from agentdb.formats import documents, text
from agentdb.formats.importing import import_traces
from agentdb.formats.source import Source
from agentdb.sql.catalogue import VIEWS
from agentdb.sql.engines import query
from agentdb.store.store import Store
from support.importing import json_lines

RECORDS = [{"n": n, "text": 'é 😀 \\ " \n', "list": [1.5, None, True]} for n in range(4)]
PLAIN = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def read(data):
    warnings = []
    source = Source(
        io.BytesIO(data.encode() if isinstance(data, str) else data), None, warnings.append
    )
    with source.blamed():
        return [document.value for document in source], warnings


FORMS = {
    "a BOM": codecs.BOM_UTF8 + PLAIN.encode(),
    "UTF-16 from PowerShell": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": PLAIN.encode("utf-16-be"),
    "blank lines": "\n\n" + PLAIN.replace("}\n", "}\r\n \r\n"),
    "pretty and concatenated": "".join(json.dumps(record, indent=2) for record in RECORDS),
    "an array": json.dumps(RECORDS, indent=1),
    "encoded twice": json_lines(map(json.dumps, RECORDS)),
    "an array encoded twice": json.dumps(json.dumps(RECORDS)),
    "gzip": gzip.compress(PLAIN.encode("utf-16")),
    "gzip in two members": b"".join(
        gzip.compress(line.encode()) for line in PLAIN.splitlines(True)
    ),
}


@pytest.mark.parametrize("piece", [5, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(monkeypatch, form, piece):
    monkeypatch.setattr(text, "PIECE", piece)
    assert read(FORMS[form]) == (RECORDS, [])


def test_a_last_line_torn_anywhere_keeps_what_came_before():
    data = PLAIN.encode()
    for end in range(data.rindex(b'{"n"') + 1, len(data) - 1):
        values, warnings = read(data[:end])
        assert values == RECORDS[:3] and "line 4 is cut short" in warnings[0]


def test_a_cut_gzip_keeps_what_came_before():
    records = [{"n": n} for n in range(2000)]
    for whole in (json_lines(records), json.dumps(records, indent=1)):
        values, warnings = read(gzip.compress(whole.encode())[:-300])
        assert 1000 < len(values) < 2000 and values == records[: len(values)]
        assert "gzip data is cut short" in warnings[-1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PLAIN.replace('"n": 1', '"n" 1'), "line 2: it is not valid JSON"),
        (PLAIN.replace('"n": 1,', '"n": 1,\n{"n": 9}\n'), "line 3: it is not valid JSON"),
        (PLAIN + "oops\n", "line 5: it is not valid JSON"),
        (PLAIN.encode().replace(b'"n": 2', b'"\xe9": 2'), "line 3: it is not valid UTF-8"),
        (json.dumps(RECORDS)[:-9], "ends in the middle"),
        ('{"a": ' * 100_000, "nested too deeply|ends in the middle"),
        ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ('{"a": ' + "1" * 200_000 + "}", "limit of 100,000 digits"),
        (gzip.compress(PLAIN.encode())[:-8] + b"\1" * 8, "gzip data is damaged"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_other_damage_names_its_line(data, message):
    with pytest.raises(BadInput, match=message):
        read(data)


def test_limits(monkeypatch):
    monkeypatch.setattr(text, "RATIO_FROM", 1 << 20)
    with pytest.raises(BadInput, match="expands more than"):
        read(gzip.compress(b" " * (8 << 20)))
    monkeypatch.setattr(documents, "MAX_DOCUMENT", 1 << 20)
    with pytest.raises(BadInput, match="longer than the limit"):
        read(json.dumps({"a": "x" * (4 << 20)}))


def chat(result, text="Hello"):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [{"role": "user", "content": text}, {"role": "assistant", "tool_calls": [call]}]
    return {"messages": [*messages, {"role": "tool", "tool_call_id": "a", "content": result}]}


def test_awkward_values_lose_nothing_and_break_no_query(importer):
    value = {"big": 2**70, "huge": 10**5000, "nan": float("nan"), "nul": "a\0b", "half": "\ud83d"}
    encoded = json.dumps({**value, "huge": 0}).replace('"huge": 0', '"huge": 1' + "0" * 5000)
    importer.take([{**chat(encoded, "\0\ud83d"), "tag\0": "\ud83d"}])
    [(stored,)] = importer.rows("SELECT result FROM tool_calls")
    back = rebuild(json.loads(stored))
    assert repr(back.pop("nan")) == "nan"
    assert back == {k: v for k, v in value.items() if k != "nan"}
    for engine in ("duckdb", "sqlite"):
        for view in VIEWS:
            query(importer.store, f"SELECT * FROM {view}", engine=engine).plain()
        assert query(
            importer.store, "SELECT result ->> 'none' FROM tool_calls", engine=engine
        ).rows == [(None,)]


def test_one_damaged_file_leaves_the_store_as_it_was(importer):
    importer.write([chat("fine")], "in/a.jsonl")
    importer.write("Notes.", "in/README.md")
    importer.write('{"not": "a trace"}', "in/other.json")
    deep = json.loads("[" * 150 + "]" * 150)
    bad = importer.write([chat("fine", "Another"), chat(json.dumps(deep))], "in/b.jsonl")
    with pytest.raises(BadInput, match=r"b\.jsonl, line 2: .*limit of 100"):
        import_traces(importer.store, [importer.folder / "in"])
    assert importer.rows("SELECT count(*) FROM events UNION ALL SELECT count(*) FROM content") == [
        (0,),
        (0,),
    ]
    bad.unlink()
    summary = import_traces(importer.store, [importer.folder / "in"])
    assert (len(summary.runs), len(summary.skipped)) == (1, 2)


WHOLE = json_lines(chat(json.dumps({"n": n}), f"Hello {n}") for n in range(3)).encode()


@settings(max_examples=150)
@given(st.integers(0, len(WHOLE)), st.integers(0, 30), st.binary(max_size=4))
def test_damage_anywhere_is_an_import_or_one_clear_error(tmp_path_factory, at, length, noise):
    folder = tmp_path_factory.mktemp("damage")
    (folder / "trace.jsonl").write_bytes(WHOLE[:at] + noise + WHOLE[at + length :])
    with Store(folder / "a.db", create=True) as store:
        try:
            assert import_traces(store, [folder / "trace.jsonl"]).runs
        except BadInput as error:
            assert "trace.jsonl" in error.message
            assert store.rows("SELECT count(*) FROM events") == [(0,)]
