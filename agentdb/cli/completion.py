"""`agentdb completion`, and what the shell is offered for each kind of argument."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

Offer = Callable[[click.Context, str], list[CompletionItem]]

_MOST_RUNS = 50
# Bash puts a word on the command line unquoted, and a run's name may come from anyone's trace.
_PLAIN = re.compile(r"\w[\w.+@-]*")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, options, runs, queries and pids.

    \b
    Examples:
      eval "$(agentdb completion bash)"    # in ~/.bashrc
      eval "$(agentdb completion zsh)"     # in ~/.zshrc, after compinit
      agentdb completion fish > ~/.config/fish/completions/agentdb.fish
    """
    root, writer = click.get_current_context().find_root().command, get_completion_class(shell)
    assert writer
    click.echo(writer(root, {}, "agentdb", "_AGENTDB_COMPLETE").source())


def add_offers(command: click.Command) -> None:
    """Go by what --help calls each value, so that a new command needs nothing of its own."""
    for parameter in command.params:
        if offer := _offer_for(command.name, parameter):
            parameter.shell_complete = partial(_quietly, offer)  # type: ignore[method-assign]
    for inner in getattr(command, "commands", {}).values():
        add_offers(inner)


def _offer_for(command: str | None, parameter: click.Parameter) -> Offer | None:
    words = set(re.findall(r"[\w:]+", parameter.metavar or (parameter.name or "").upper()))
    if "RUN" in words or (command == "diff" and words & {"A", "B"}):
        return _runs
    if command == "query" and "NAME" in words:
        return _queries
    if "PID" in words:
        return _pids
    return _files if words & {"FILE", "FOLDER", "PATH", "PROGRAM", "SCRIPT", "ARGS"} else None


def _quietly(offer: Offer, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    with suppress(Exception):  # an error would land in the middle of the line being typed
        return offer(ctx, incomplete)
    return []


def _matching(words: dict[str, str | None], incomplete: str) -> list[CompletionItem]:
    return [
        CompletionItem(word, help=about if about and _PLAIN.fullmatch(about) else None)
        for word, about in words.items()
        if word.startswith(incomplete) and _PLAIN.fullmatch(word)
    ]


def _files(_: click.Context, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type="file")]


def _runs(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    from agentdb.core.errors import StoreError
    from agentdb.store.connection import locate, peek
    from agentdb.store.reading import runs_starting_with

    found = []
    with suppress(StoreError), peek(locate(ctx.meta.get("db"))) as (connection, _):
        found = runs_starting_with(connection, incomplete, _MOST_RUNS)
    names: dict[str, str | None] = dict.fromkeys(["last", *(name for _, name in found if name)])
    # What is no run may be a trace file.
    return _matching(names | dict(found), incomplete) or _files(ctx, incomplete)


def _queries(_: click.Context, incomplete: str) -> list[CompletionItem]:
    from agentdb.config import load_config
    from agentdb.sql.library import Library

    queries, _faults = Library(load_config()).read_all()
    return _matching(dict.fromkeys(each.name for each in queries), incomplete)


def _pids(_: click.Context, incomplete: str) -> list[CompletionItem]:
    from agentdb.protocol.address import listening_pids

    return _matching(dict.fromkeys(map(str, listening_pids())), incomplete)
