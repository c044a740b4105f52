"""Every command in the docs and in --help parses, and unless a rule says why not, it runs."""

import os
import re
import shutil
import sys
from contextlib import chdir, closing
from pathlib import Path

import click
import pytest

import agentdb
from agentdb import cli
from agentdb.cli import run
from agentdb.debug import evaluate, fork, replay
from support.commands import in_process
from support.manual import blocks, commands, help_examples
from support.model_server import ModelServer
from support.project import Project
from support.refunds import refund_script
from support.zygote import Zygote

SHELL = [*blocks("sh", "bash", "console", "yaml", ""), *help_examples()]
# Each command once, with the first place that has it.
COMMANDS = {str(each): (block.place, each) for block in SHELL[::-1] for each in commands(block)}

# Any other command is only parsed, as it may be slow or never end: a server, say.
RUNNABLE = re.compile(
    r"(run|ls|info|show|grep|tag|sql|query|diff|diverge|replay|eval|fork|break|debug|session"
    r"|import|export|scan|redact|prune|verify|skills)\b"
)
CANNOT_RUN = {
    r"^(sql|debug|debug --attach.*)$": "needs a terminal",
    r"^session (attach|launch)\b": "needs a program that stays alive",
    r"^session (branch|answer)\b": "needs a step in flight, or a question",
    r"^session eval orders": "is for a C program",
    r"(^| )(RUN|FILE|PATH|URL)( |$)": "has a placeholder",
    r"://|\bspark\b|\$[A-Z{]": "needs a server, or a variable that names one",
    r"^run .*--debug\b": "waits for a debugger",
    r"--tools\b": "needs a trace of the agent that those tools belong to",
    r"^run .*-m ": "names a module that the project lacks",
}
# Commands that need one program kept alive between them.
LIVE = (
    r"session launch agent.py 5",
    r"session pause",
    r"session wait --for 5m",
    r"session checkpoint \S+",
    r"session save stop.json",
    r"session terminate",
    r"session load stop.json",
)
CHAT = (
    r"chat start agent.py",
    r"chat say .*",
    r"chat (history|ls|status --json|logs --last \d+)",
    r"chat stop --history",
    r"replay chat",
)
FILE = re.compile(
    r"(?:[\w~.-]*/)*[\w-]+\.(?:py|c|db|sql|txt|json|jsonl|gz|parquet)\b|~/.*|[\w.]+/$"
)
MADE_BY = ("-o", "--output", "--dir", "save")


def parse(args):
    """Raises click's error for an unknown command or flag, or a wrong number of values."""
    command, context = cli.agentdb, None
    while isinstance(command, click.Group):
        context = click.Context(command, context, **command.context_settings)
        _, rest, _ = command.make_parser(context).parse_args(list(args))
        if not rest:
            return
        _, command, args = command.resolve_command(context, rest)
    try:
        command.make_context(command.name, list(args), context).close()
    except click.exceptions.Exit:  # --help
        pass
    except click.BadParameter as error:
        is_file = error.param and isinstance(error.param.type, click.Path | click.File)
        if isinstance(error, click.MissingParameter) or not is_file:  # a file may be absent
            raise


@pytest.mark.parametrize("wrong", ["lss", "ls --jsn", "break add", "chat stop --hist0ry"])
def test_a_wrong_command_does_not_parse(wrong):
    with pytest.raises(click.UsageError):
        parse(wrong.split())


def reason_not_to_run(command, folder):
    line = " ".join(command.args)
    if not RUNNABLE.match(line) or command.in_background:
        return "is not known to end soon by itself"
    for pattern, reason in CANNOT_RUN.items():
        if re.search(pattern, line):
            return reason
    if command.stdin == "|":
        return "reads what another program prints"
    for before, word in zip(command.args, [*command.args[1:], command.stdin or ""], strict=True):
        if (file := FILE.match(word)) and before not in MADE_BY and not (folder / file[0]).exists():
            return f"names {file[0]}, which the project lacks"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The project that the docs tell of. Its last run is `bad`."""
    project = Project(tmp_path_factory.mktemp("docs") / "shop")
    for name in ("agent.py", "refund_agent.py"):
        shutil.copy(Path(__file__).with_name("refund_agent.py"), project.path / name)
    project.write("report.sql", "SELECT name FROM runs")
    with (
        ModelServer(refund_script) as server,
        closing(Zygote()) as zygote,
        pytest.MonkeyPatch.context() as patch,
    ):
        secrets = {"SHOP_PIN": "pin-83920174", "SHOP_PHRASE": "open sesame, please"}
        for name, value in {**server.env, **secrets, "AGENTDB_DRIVER": "cli"}.items():
            patch.setenv(name, value)
        patch.setattr(run, "become", lambda plan: sys.exit(zygote.execute(plan).exit_code))
        for module in (evaluate, fork, replay):
            patch.setattr(module, "execute", zygote.execute)
        with chdir(project.path):
            assert in_process("run", "--name", "good", "--tag", "suite=golden", "agent.py") == 0
            assert in_process("run", "--name", "bad", "agent.py", 5) == 1
            for args in (
                ("tag", "good", "reward=1", "task_id=1"),
                ("tag", "bad", "reward=0", "task_id=1", "passed=false"),
                ("export", "good", "-o", "monday.jsonl"),
                ("export", "bad", "-o", "tuesday.jsonl"),
                ("export", "bad", "-o", "trace.jsonl.gz"),
                ("break", "add", "get_order", "--if", "False"),
                ("break", "add", "get_rate", "--if", "False"),
                ("sql", "SELECT count(*) FROM runs"),
            ):
                assert in_process(*args) == 0
            os.mkdir("traces")
            shutil.copy("monday.jsonl", "traces")
            shutil.copy(project.db, "backup.db")
        yield project


@pytest.fixture
def shop(prepared, tmp_path, monkeypatch):
    """A copy, since commands change the store."""
    project = Project(tmp_path / "shop")
    shutil.copytree(prepared.path, project.path, dirs_exist_ok=True)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return project


@pytest.mark.parametrize("line", sorted(COMMANDS), ids=lambda line: line.replace(" ", "_"))
def test_command(line, prepared, request, monkeypatch, capfd):
    place, command = COMMANDS[line]
    verb, args = command.args[0], list(command.args)
    if any(re.match(r"\[(--|[A-Z])", word) for word in args):  # a synopsis
        known = cli.agentdb.get_command(click.Context(cli.agentdb), verb).params
        assert set(re.findall(r"--[\w-]+", line)) <= {flag for p in known for flag in p.opts}
        return
    parse(args)
    if any(command in told(story) for story in (LIVE, CHAT)):
        return
    if reason := reason_not_to_run(command, prepared.path):
        pytest.skip(f"Parsed only: it {reason}.")

    shop = request.getfixturevalue("shop")
    if "fixed" in args and verb != "fork":
        fix = '{"amount": 5000, "cur": "JPY"}'
        assert in_process("fork", "bad", "--at", 2, "--result", fix, "--name", "fixed") == 0
    if verb == "session" and args[1] not in ("open", "list", "adapters"):
        assert in_process("session", "open", "bad", "--at", 6) == 0
    if "--times" in args:  # two tell as much as ten
        args[args.index("--times") + 1] = "2"
    if verb in ("redact", "prune") and not {"-o", "--dry-run"} & {*args}:
        args.append("--yes")  # what a person would answer

    before = shop.run_id()
    with open(command.stdin or os.devnull) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        code = in_process(*args)
    said = f"{place}: {capfd.readouterr().err}"
    if verb == "session":
        in_process("session", "terminate")  # going on from the past starts a program
    if lacked := re.search(r"no run (?:\w+ )*'(?!good'|bad'|fixed'|last)(.+?)'", said, re.I):
        pytest.skip(f"Parsed only: it names the run {lacked[1]}, which the project lacks.")
    expected = int(verb == "diff")  # the runs differ
    if verb in ("run", "fork") and "--times" not in args:  # they exit as the program does
        assert shop.run_id() != before, said
        overpaid = "SELECT count(*) FROM tool_calls WHERE run_id = ? AND args ->> 'usd' > 1000"
        [[expected]] = shop.rows(overpaid, shop.run_id())
    assert code == expected, said


def told(story):
    """The commands that each of the story's patterns matches, in its order."""
    every = [COMMANDS[line][1] for line in sorted(COMMANDS)]
    return [c for pattern in story for c in every if re.fullmatch(pattern, " ".join(c.args))]


@pytest.mark.parametrize(
    ("story", "ending"),
    [(LIVE, ("session", "terminate")), (CHAT, ("chat", "stop"))],
    ids=["live", "chat"],
)
def test_commands_that_share_a_program(story, ending, shop, monkeypatch, capfd):
    if story is CHAT:
        shop.write("agent.py", "while True:\n    print('You said', input())")
        shop.write("complaint.txt", "It came late.")
    assert [pattern for pattern in story if not told([pattern])] == [], "No longer in the docs."
    try:
        for command in told(story):
            with open(command.stdin or os.devnull) as stdin:
                monkeypatch.setattr("sys.stdin", stdin)
                code = in_process(*command.args)
            assert code == 0, f"{command}: {capfd.readouterr()}"
    finally:
        in_process(*ending)


@pytest.mark.parametrize("block", list(blocks("sql")), ids=lambda block: block.place)
def test_sql(block, prepared, request):
    if "-- param" in block.text:
        shop = request.getfixturevalue("shop")
        shop.write("queries/mine.sql", block.text)
        with agentdb.open() as db:
            assert len(db.query("mine", tool="refund", ms=-1)) == 2
    elif re.search(r"\bread_parquet\b|\bparquet\.`|\b(GRANT|CREATE|ALTER|ATTACH)\b", block.text):
        pytest.skip("It is for another database.")
    else:
        with agentdb.open(prepared.db) as db:
            assert db.sql(block.text).columns
