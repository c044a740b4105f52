"""How a chat's turns, events and status look."""

from datetime import datetime
from typing import Any

from agentdb.chat.transcript import Item
from agentdb.chat.turn import Turn
from agentdb.core.text import count, duration, shorten
from agentdb.render.output import print_block, print_facts, remark
from agentdb.render.styled import Style, Text

_LONGEST = 500  # of a tool's arguments or output; --json and `agentdb show` have the rest
_STYLES: dict[str, Style] = {"user": "bold", "agent": "green", "tool": "cyan", "error": "red"}
_METRICS = {"llm_ttft": "first token", "llm_duration": "model"}


def _parts(item: Item) -> tuple[Text, str]:
    """Its label and its text."""
    fields, label = item.fields, item.type
    text = fields.get("text", "") + " (interrupted)" * bool(fields.get("interrupted"))
    if item.type == "message":
        label = "user" if item.role == "user" else "agent"
    elif item.type == "tool_call":
        outcome = "failed: " * bool(fields.get("is_error")) + fields.get("output", "still running")
        arguments = shorten(fields["arguments"], _LONGEST)
        label, text = "tool", f"{fields['name']}({arguments}) → {shorten(outcome, _LONGEST)}"
    elif item.type in ("handoff", "state"):
        text = f"{fields.get('from', '')} → {fields['to']}".lstrip()
    elif item.type == "config":
        text = ", ".join(fields["changes"])
    step = Text(f"{fields.get('step', ''):>4}  ", "dim")
    return step + Text(label.ljust(8), _STYLES.get(label, "dim")), text


def _print_aside(label: str, text: str) -> None:
    print_block(text, Text(f"{'':6}{label:8}", "dim"), "dim")


def print_items(items: list[Item], metrics: bool, mark_earlier: bool = False) -> None:
    for item in items:
        lead, text = _parts(item)
        mark = "(earlier) " if mark_earlier and item.earlier else ""
        print_block(mark + text, lead, "dim" if item.type == "log" else "")
        if metrics and (known := item.fields.get("metrics")):
            times = (f"{_METRICS[name]} {duration(took * 1000)}" for name, took in known.items())
            _print_aside("", ", ".join(times))


def print_turn(turn: Turn, metrics: bool) -> None:
    is_said = turn.text is not None
    print_items(turn.events, metrics, mark_earlier=is_said)
    if turn.prompt.strip() and (turn.prompt_is_new or turn.silent):
        _print_aside("prompt", turn.prompt.strip())
    if metrics:
        _print_aside("turn", duration(turn.duration_ms))
    if turn.timed_out:
        remark(turn.timed_out)
    elif turn.ended:
        remark("The program has ended.")
    elif turn.silent and is_said and not turn.prompt_is_new:
        remark("The agent said nothing.")


def feed_line(item: Item) -> Text:
    lead, text = _parts(item)
    return Text(f"{datetime.fromtimestamp(item.at):%H:%M:%S.%f}"[:-3], "dim") + lead + text


def print_status(status: dict[str, Any]) -> None:
    instructions = (status["instructions"] or "").strip().partition("\n")[0]
    print_facts(
        [
            ("chat", status["name"]),
            ("state", status["ended"] or status["state"]),
            ("asks", status["asks"]),
            ("run", status["run_id"]),
            *((name, status[name]) for name in ("project", "entrypoint", "pid", "agent")),
            ("tools", ", ".join(status["tools"] or ())),
            ("instructions", shorten(instructions, 200)),
            *((name, status[name]) for name in ("turns", "log")),
        ]
    )


def opening(status: dict[str, Any]) -> str:
    agent = f", with the agent {status['agent']}" if status["agent"] else ""
    tools = f" (tools: {', '.join(status['tools'])})" if status["tools"] else ""
    return f"{status['name']} is run {status['run_id']}{agent}{tools}. Log: {status['log']}"


def closing(status: dict[str, Any]) -> str:
    agent = f", last with {status['agent']}" if status["agent"] else ""
    totals = f"{count(status['turns'], 'turn')} in {duration(status['duration_ms'])}{agent}"
    run = f" Run {status['run_id']}: {totals}." if status["run_id"] else ""
    return f"{status['name']} {status['ended'].rstrip('.')}.{run} Log: {status['log']}"
