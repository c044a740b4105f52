"""The flags that make edits."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from agentdb.cli.options import parse_pairs
from agentdb.core.edits import Edit, json_or_text, parse_edit, parse_json
from agentdb.core.errors import BadInput
from agentdb.core.positions import step_number
from agentdb.core.text import decode_file

_FLAGS = [
    (
        "--result",
        "JSON",
        "Do not perform the step, and return this. For a model: text or a message.",
    ),
    ("--error", "TEXT", "Make the step fail with this."),
    ("--args", "JSON", "Merge this over the step's arguments, and perform it."),
    ("--branch", "STEP=JSON", "End a parallel step that is in flight with this."),
    ("--system", "TEXT", "The system prompt of every request from the step on, or @FILE."),
    ("--model", "NAME", "The model of every request from the step on."),
    ("--message", "TEXT", "Add a user message, behind any pending tool results."),
    ("--remove-tool", "NAME", "Hide a tool from the model from the step on."),
    ("--set", "NAME=VALUE", "Set a variable, or FUNC.NAME, to JSON or plain text."),
    (
        "--guard",
        "LABEL=AMOUNT",
        "Give a guard another limit: 0.50, $0.50, 30s, 2m, 5000tokens, 10steps.",
    ),
    ("--disarm", "LABEL", "Turn a guard off."),
    ("--edit", "JSON", """An edit as JSON: {"op": "set-model", "model": "gpt-4o"}"""),
    ("--edits", "FILE", "A file with a JSON list of edits, or one on each line."),
]


def edit_flags(command: Callable[..., None]) -> Callable[..., None]:
    thread = click.option(
        "--thread", type=int, metavar="N", help="The conversation that --message goes to."
    )
    command = thread(command)
    for flag, metavar, text in reversed(_FLAGS):
        command = click.option(flag, multiple=True, metavar=metavar, help=text)(command)
    return command


def edits_from(flags: dict[str, Any], *, at_model: bool) -> list[Edit]:
    """`at_model` says that the position is a model step, whose result may be plain text."""
    return [parse_edit(edit) for edit in _as_json(flags, at_model)]


def _as_json(flags: dict[str, Any], at_model: bool) -> Iterator[Any]:
    for path in flags["edits"]:
        yield from _read_edits(path)
    for text in flags["edit"]:
        yield from _listed(parse_json(text, "--edit"))
    for text in flags["result"]:
        plain = at_model and text.lstrip()[:1] not in ("{", "[", '"')
        yield {"op": "set-result", "value": text if plain else parse_json(text, "--result")}
    yield from ({"op": "set-error", "text": text} for text in flags["error"])
    yield from ({"op": "set-args", "args": parse_json(text, "--args")} for text in flags["args"])
    for text in flags["branch"]:
        written, _, value = text.partition("=")
        step = step_number(written)
        if step is None:
            raise BadInput(
                f"--branch {text} is not STEP=JSON.", """For example: --branch '4={"rate": 1}'"""
            )
        yield {
            "op": "set-branch-result",
            "branch": step,
            "value": parse_json(value, "--branch"),
        }
    yield from ({"op": "set-system", "text": text} for text in flags["system"])
    yield from ({"op": "set-model", "model": name} for name in flags["model"])
    if flags["thread"] is not None and not flags["message"]:
        raise BadInput("--thread says where --message goes, and there is no --message.")
    thread = {} if flags["thread"] is None else {"thread": flags["thread"]}
    yield from ({"op": "append-message", "text": text, **thread} for text in flags["message"])
    yield from ({"op": "remove-tool", "tool": name} for name in flags["remove_tool"])
    for name, text in parse_pairs(flags["set"], "--set paid=0").items():
        yield {"op": "set-local", "name": name.strip(), "value": json_or_text(text)}
    for label, amount in parse_pairs(flags["guard"], "--guard research=0.50").items():
        yield {"op": "set-guard-limit", "guard": label, "amount": amount}
    yield from ({"op": "disarm-guard", "guard": label} for label in flags["disarm"])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_edits(path: str) -> list[Any]:
    """A list, a single edit, or edits one after another."""
    edits: list[Any] = []
    try:
        text, position = decode_file(Path(path).read_bytes()), 0
        while rest := text[position:].lstrip():
            value, position = json.JSONDecoder().raw_decode(text, len(text) - len(rest))
            edits += _listed(value)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}.") from None
    if not edits:
        raise BadInput(f"{path} holds no edits.")
    return edits
