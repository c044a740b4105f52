"""Saying what an export holds, so that whoever sends it knows what they are sending."""

from collections.abc import Collection, Iterator

from agentdb.archive.shareable import Contents
from agentdb.core import events as kinds
from agentdb.core.text import count

_MOST_NAMED = 5


def summary(contents: Contents, to: str) -> Iterator[str]:
    """Only jsonl has more than the steps and messages."""
    is_whole = to == "jsonl"
    yield f"It holds {_listed(list(_held(contents, is_whole)))}."
    left_out = list(_left_out(contents)) if is_whole else []
    if left_out:
        yield f"Left out: {_listed(left_out)}. To keep them, add --everything."
    if contents.secrets:
        yield (
            f"Replaced {count(contents.secrets, 'secret')} that the run itself holds in clear. "
            "`scan` says where."
        )


def _held(contents: Contents, is_whole: bool) -> Iterator[str]:
    events = contents.events
    yield f"the inputs and results of {count(events[kinds.STEP_STARTED], 'step')}"
    if events[kinds.MESSAGE]:
        yield count(events[kinds.MESSAGE], "message")
    if contents.has_command:
        yield "the command and its folder" if is_whole else "the command"
    if not is_whole:
        return
    if contents.has_host:
        yield "the host name"
    if contents.has_input:
        yield "what was read from standard input"
    if events[kinds.PRINTED]:
        yield "all that the program printed"
    if events[kinds.SHELL_STATE]:
        yield "a shell's variables"
    if events[kinds.LINES] or events[kinds.CHECKPOINT]:
        yield "values of variables"
    if contents.sources:
        yield f"the source of {_named(contents.sources)}"
    if contents.files:
        yield f"the whole contents of {_named(contents.files)}"


def _left_out(contents: Contents) -> Iterator[str]:
    if contents.lost_host:
        yield "the host name"
    if contents.lost_values:
        yield f"{count(contents.lost_values, 'value')} that no step used"
    if contents.sources_without_data:
        yield f"the unused data in {_named(contents.sources_without_data)}"


def _named(files: Collection[str]) -> str:
    names = sorted(files)[:_MOST_NAMED]
    if len(files) > _MOST_NAMED:
        names.append(count(len(files) - _MOST_NAMED, "other file"))
    return ", ".join(names)


def _listed(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{'; '.join(parts[:-1])}; and {parts[-1]}"
