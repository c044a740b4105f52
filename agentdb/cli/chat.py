"""`agentdb chat`."""

import json
import sys

import click

from agentdb.chat import feed
from agentdb.chat.chat import Chat, statuses
from agentdb.chat.launch import plan_to_carry_on, program_for
from agentdb.chat.turn import Turn
from agentdb.cli import chat_output as shown
from agentdb.cli.chat_options import (
    duration_option,
    last_option,
    logs_option,
    metrics_option,
    name_option,
    timeout_option,
    with_chat,
)
from agentdb.cli.options import chosen_db, db_option, json_option, open_run
from agentdb.cli.rerun_options import rerun_options
from agentdb.core.errors import BadInput
from agentdb.core.wording import command
from agentdb.launch.request import Options
from agentdb.render.output import print_json, print_lines, print_table, remark


@click.group("chat")
@name_option(envvar="AGENTDB_CHAT")
@db_option
def chat_group() -> None:
    """Keep an agent running, and talk to it a turn at a time.

    The conversation is a run, which can be replayed, and forked at any turn.

    \b
    Example:
      agentdb chat start agent.py
      agentdb chat say 'Refund order 5'
    """


@chat_group.command("start")
@click.argument("target", required=False, metavar="(SCRIPT | MODULE:FUNC)")
@click.argument("args", nargs=-1, metavar="[-- ARGS...]")
@click.option("--fork", "run", metavar="RUN", help="Carry on this run's conversation.")
@click.option("--at", metavar="STEP", help="With --fork, the turn to take again. Default: the end.")
@click.option(
    "--tool", "tools", multiple=True, metavar="MODULE:FUNC", help="Treat this function as a tool."
)
@duration_option("--idle-timeout", "30m", "Stop after this long with no command, or never if 0.")
@timeout_option
@logs_option
@json_option
@rerun_options(refused=1)
@with_chat
def _start(
    chat: Chat,
    target: str | None,
    args: tuple[str, ...],
    run: str | None,
    at: str | None,
    tools: tuple[str, ...],
    idle_timeout: float,
    timeout: float,
    logs: bool,
    as_json: bool,
    options: Options,
) -> None:
    """Start an agent in the background, and print its greeting.

    It is a script that calls input(), a function from the user's text to a reply, or a LiveKit
    worker file or Agent. The options that `replay` has too are for --fork.

    \b
    Examples:
      agentdb chat start agent.py -- --verbose
      agentdb chat start support:reply --name support
      agentdb chat start --fork support --at 4 --name retry
    """
    if (target is None) == (run is None):
        raise click.UsageError("Give a SCRIPT or MODULE:FUNC, or else --fork RUN.")
    if run is None and (at or any(vars(options).values())):
        raise click.UsageError("--at, and the options that `replay` has too, need --fork RUN.")
    if run is not None and tools:
        raise click.UsageError("A fork keeps the tools of its run, so it takes no --tool.")
    what = (
        plan_to_carry_on(open_run(run, to_change=True), at, options)
        if target is None
        else program_for(target, args, tools)
    )
    _greet(chat, chat.start(what, idle_timeout, timeout, logs), as_json)


def _greet(chat: Chat, turn: Turn, as_json: bool) -> None:
    status = chat.status()
    if as_json:
        events = [item.to_json() for item in turn.events]
        print_json({**status, "events": events, **({"error": turn.error} if turn.error else {})})
    else:
        shown.print_turn(turn, metrics=False)
        remark(shown.opening(status))
    sys.exit(1 if turn.error else 0)


@chat_group.command("say")
@click.argument("words", nargs=-1, metavar="[TEXT]")
@timeout_option
@logs_option
@metrics_option
@json_option
@with_chat
def _say(
    chat: Chat, words: tuple[str, ...], timeout: float, logs: bool, metrics: bool, as_json: bool
) -> None:
    """Take a turn, and print the tool calls, handoffs, errors and reply.

    Without TEXT, all of stdin is the turn. It exits 1 on an error or a time-out.

    \b
    Examples:
      agentdb chat say 'Refund order 5' --logs
      agentdb chat say --json < complaint.txt
    """
    text = " ".join(words)
    if not words and not sys.stdin.isatty():
        data = sys.stdin.buffer.read()
        text = data.decode(json.detect_encoding(data), "replace").rstrip("\r\n")
    if not (words or text):
        raise BadInput("There is nothing to say.", "Give the text as an argument, or on stdin.")
    turn = chat.say(text, timeout, logs)
    if as_json:
        print_json(turn.to_json())
    else:
        shown.print_turn(turn, metrics)
    sys.exit(1 if turn.error else 0)


@chat_group.command("history")
@metrics_option
@json_option
@with_chat
def _history(chat: Chat, metrics: bool, as_json: bool) -> None:
    """Print the conversation so far, with the step of each turn.

    \b
    Example:
      agentdb chat history
    """
    if as_json:
        print_json([item.to_json() for item in chat.history()])
    else:
        shown.print_items(chat.history(), metrics)


@chat_group.command("events")
@last_option
@logs_option
@click.option("--no-follow", is_flag=True, help="Do not wait for more.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
@with_chat
def _events(chat: Chat, last: int, logs: bool, no_follow: bool, as_json: bool) -> None:
    """Print what happens, a line each, until the chat ends.

    \b
    Example:
      agentdb chat events --json | jq .type
    """
    for item in feed.events(chat, last, logs, not no_follow):
        print_lines(json.dumps(item.to_json()) if as_json else shown.feed_line(item))
        sys.stdout.flush()


@chat_group.command("status")
@json_option
@with_chat
def _status(chat: Chat, as_json: bool) -> None:
    """Show what a chat is doing. It exits 1 if that is not running.

    \b
    Example:
      agentdb chat status --json
    """
    status = chat.status()
    if as_json:
        print_json(status)
    elif "state" in status:
        shown.print_status(status)
    else:
        remark(f"There is no chat named {chat.name!r}. {chat.command('start SCRIPT')} makes one.")
    sys.exit(0 if status["running"] else 1)


@chat_group.command("ls")
@json_option
@db_option
def _list(as_json: bool) -> None:
    """List the chats, running or not.

    \b
    Example:
      agentdb chat ls
    """
    found, columns = statuses(chosen_db()), ("name", "state", "turns", "run_id", "entrypoint")
    if as_json:
        print_json(found)
    elif found:
        print_table(columns, ([each.get(column) for column in columns] for each in found))
    else:
        remark(f"There are no chats. Start one with `{command('chat', 'start', 'SCRIPT')}`.")


@chat_group.command("logs")
@last_option
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the chat ends.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
@with_chat
def _log(chat: Chat, last: int, follow: bool, as_json: bool) -> None:
    """Print what the agent's process wrote to stdout and stderr.

    \b
    Example:
      agentdb chat logs --last 20
    """
    for line in feed.log_lines(chat, last, follow):
        print_lines(json.dumps({"type": "log", "text": line}) if as_json else line.expandtabs())
        sys.stdout.flush()


@chat_group.command("restart")
@timeout_option
@logs_option
@json_option
@with_chat
def _restart(chat: Chat, timeout: float, logs: bool, as_json: bool) -> None:
    """Begin a new conversation, with today's code.

    \b
    Example:
      agentdb chat restart
    """
    _greet(chat, chat.restart(timeout, logs), as_json)


@chat_group.command("stop")
@click.option("--history", "--chat-history", is_flag=True, help="Print the conversation too.")
@logs_option
@metrics_option
@json_option
@with_chat
def _stop(chat: Chat, history: bool, logs: bool, metrics: bool, as_json: bool) -> None:
    """End a chat and its run. It exits 1 if that had already ended.

    \b
    Example:
      agentdb chat stop --history
    """
    was_running, status = chat.stop(), chat.status()
    if as_json:
        print_json({**status, "history": [i.to_json() for i in chat.history()], "logs": chat.log()})
    else:
        shown.print_items(chat.history() if history or metrics else [], metrics)
        print_lines(*(line.expandtabs() for line in (chat.log() if logs else ())))
        remark(shown.closing(status))
    sys.exit(0 if was_running else 1)
