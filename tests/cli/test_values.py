"""How the command line takes values: from a file with @, and each only once."""

import click
import pytest
from click.testing import CliRunner

from agentdb.cli.main import agentdb

SHOP = """
    import agentdb

    @agentdb.tool
    def quote():
        return 1

    note = "none"
    price = quote()
    print(ascii(price), ascii(note))
"""


@pytest.fixture
def parse(tmp_path, monkeypatch):
    """The values that a command would be called with."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("1\n")

    def values(*words):
        context, words = click.Context(agentdb), list(words)
        command = agentdb
        while isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
        return repr(command.make_context("test", words, context).params)

    return values


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"fork --at 1 --{flag} {{}}"
            for flag in ["result", "error", "args", "system", "message", "edit"]
        ),
        "fork --at 1 --set a={} --branch 2={}",
        "replay --log agent.py:1 {}",
        "prune --where {}",
        "diverge --bad {} --good {}",
        "sql {}",
        "query errors --param text={}",
        "eval last --at 1 {}",
        "approve --value {}",
        "break add f --if {} --log {}",
        "chat say {}",
        "debug --cmd {}",
        "session set a {}",
        "session answer {}",
        "session eval {}",
        "session edit {}",
        "session edit set-system --text {}",
        "session edit set-system --text={}",
    ],
)
def test_a_file_stands_for_its_text(parse, line):
    assert parse(*line.replace("{}", "@file").split()) == parse(*line.replace("{}", "1").split())
    assert "@file" in parse(*line.replace("{}", "@@file").split())


@pytest.mark.parametrize(
    "line", ["grep @file", "tag by=@file", "run --tag by=@file agent.py", "run agent.py @file"]
)
def test_a_search_a_tag_and_the_programs_own_words_are_left_alone(parse, line):
    assert "@file" in parse(*line.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_may_be_saved_in_any_usual_way(parse, tmp_path, encoding):
    (tmp_path / "file").write_bytes("Café ☕\r\n@two\r\n".encode(encoding))
    assert parse("sql", "@file") == parse("sql", "Café ☕\n@two")


@pytest.mark.parametrize(
    ("content", "said"), [(None, "write @@"), (b"caf\xe9 au", "UTF-8"), (b"\n", "is empty")]
)
def test_a_bad_file_is_named(parse, tmp_path, content, said):
    if content:
        (tmp_path / "prompt.txt").write_bytes(content)
    with pytest.raises(click.UsageError, match=rf"(?s)'prompt.txt'.*{said}"):
        parse("fork", "--at", "1", "--system", "@prompt.txt")


def test_a_fork_is_given_what_the_files_hold(project):
    project.write("shop.py", SHOP)
    project.write("result.json", '{"usd": "é"}\n')
    project.agentdb("run", "shop.py")
    done = project.agentdb("fork", "--at", 1, "--result", "@result.json", "--set", "note=@@home")
    assert done.stdout == "{'usd': '\\xe9'} '@home'\n"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("prune --yes --older-than 30d --older-than=1s", 2),
        ("ls -n1 --limit 2", 2),
        ("fork --at 1 --at 2", 2),
        ("run --approve --max-cost 1 --max-cost 100 agent.py", 2),
        ("--db a.db prune --yes --db b.db", 2),
        ("chat --name a say --name b hello", 2),
        ("session wait --for 1s --for 2s", 1),
    ],
)
def test_two_values_for_one_option_are_refused(tmp_path, monkeypatch, line, code):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(agentdb, line.split())
    assert result.exit_code == code
    assert "takes one value" in result.output


def test_only_a_real_conflict_is_refused(project):
    project.write("shop.py", SHOP)
    project.agentdb("run", "--name", "a", "--name", "a", "shop.py", "--name", "b")
    project.agentdb("run", "--name", "a", "-m", "shop", "--name", "b")
    for flag, one, other in (("--system", "a", "b"), ("--set", "note=1", "note=2")):
        done = project.agentdb("fork", "--at", 1, flag, one, flag, other, code=2)
        assert "different" in done.stderr
    assert len(project.json("ls")) == 2
