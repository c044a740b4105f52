"""What is left of a value, a reply or a message once all that always differs is taken out."""

import json
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Final

from agentdb.analysis.diff.align import Item, align
from agentdb.core.compare import MISSING, Difference, PathFilter, differences, join_path
from agentdb.core.messages import Message
from agentdb.core.values import TAG, to_json
from agentdb.providers.shape import DATA_KEYS, content_of

# Providers make these up afresh for each reply.
_GENERATED: Final = frozenset(
    {
        "approval_request_id",
        "call_id",
        "container_id",
        "encrypted_content",
        "encrypted_index",
        "id",
        "item_id",
        "signature",
        "thoughtSignature",
        "thought_signature",
        "tool_id",
        "tool_use_id",
    }
)
_SEALED: Final = ("redacted_thinking", "reasoning.encrypted")  # their `data` is a cipher
_GENERATED_SETTINGS: Final = (
    "previous_response_id",
    "thread",
    "diagnostics",
    "conversation",
    "container",
)

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def is_call(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_call"


def key_of(value: Any) -> int:
    """Equal for values that differ only in the order of their keys or of a set's members."""
    text = _sorted_json(value)
    return hash(_sorted_json(_with_sorted_sets(value)) if 'set", "items"' in text else text)


def content_key(content: Any) -> int:
    """Like `key_of`, and the order of tool calls does not count either."""
    if not isinstance(content, list):
        return key_of(content)
    calls = sorted(key_of(part) for part in content if is_call(part))
    return hash((*calls, *(key_of(part) for part in content if not is_call(part))))


def _with_sorted_sets(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_sorted_sets(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _with_sorted_sets(item) for key, item in value.items()}
    if value.get(TAG) in ("set", "frozenset"):
        value["items"].sort(key=to_json)
    return value


def _without_generated(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_generated(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if key in DATA_KEYS:
            kept[key] = item
        elif key not in _GENERATED and not (key == "data" and value.get("type") in _SEALED):
            # A wrapper around a signature goes with it.
            rest = _without_generated(item)
            if rest != {}:
                kept[key] = rest
    return kept


class Comparable:
    def __init__(self, ignore: Iterable[str]) -> None:
        patterns = list(ignore)
        self.ignoring = bool(patterns)
        self._ignored = PathFilter(patterns)

    def value(self, value: Any, path: str = "") -> Any:
        """Without the ignored paths. None if `path` itself is one."""
        if not self.ignoring:
            return value
        if path and path in self._ignored:
            return None
        if isinstance(value, list):
            return [self.value(item, join_path(path, i)) for i, item in enumerate(value)]
        if isinstance(value, dict):
            paths = ((key, join_path(path, key)) for key in value)
            return {key: self.value(value[key], at) for key, at in paths if at not in self._ignored}
        return value

    def settings(self, settings: dict[str, Any]) -> Any:
        return self.value({k: v for k, v in settings.items() if k not in _GENERATED_SETTINGS})

    def reply(self, content: Any) -> Any:
        if isinstance(content, list):
            content = content_of([self._part(part) for part in _without_generated(content)])
        return self.value(content, "result")

    def _part(self, part: Any) -> Any:
        return {**part, "args": self.value(part.get("args"), "args")} if is_call(part) else part

    def message(self, message: Message, index: int) -> Message | None:
        """An ignored argument or result stays ignored when the conversation repeats it."""
        role, content = message["role"], message["content"]
        if role == "assistant":
            content = self.reply(content)
        elif role == "tool" and self.ignoring:
            with suppress(ValueError, TypeError, RecursionError):
                content = json.loads(content, parse_constant=str)
            content = self.value(content, "result")
        rest = _without_generated({k: v for k, v in message.items() if k != "content"})
        kept: Message | None = self.value({**rest, "content": content}, f"messages[{index}]")
        return kept


def content_differences(a: Any, b: Any, path: str) -> Iterator[Difference]:
    """Like `differences`, with each of `b`'s tool calls set against its counterpart in `a`."""
    if not isinstance(a, list) or not isinstance(b, list):
        return differences(a, b, path)
    x, y = ([part for part in side if is_call(part)] for side in (a, b))
    pairs = align(*([Item(_call_keys(call), True) for call in side] for side in (x, y)))
    calls = (MISSING if j is None else y[j] for i, j in pairs if i is not None)
    others = (part for part in b if not is_call(part))
    facing = [next(calls if is_call(part) else others, MISSING) for part in a]
    return differences(
        a, [*facing, *others, *(y[j] for i, j in pairs if i is None and j is not None)], path
    )


def _call_keys(call: dict[str, Any]) -> tuple[Hashable, ...]:
    key = key_of(call)
    return key, key, str(call.get("name")), None


def field_to_json(field: Difference) -> dict[str, Any]:
    """A side that has nothing at the path is null, and is named in `missing`."""
    a, b = (None if side is MISSING else side for side in (field.a, field.b))
    missing = "a" if field.a is MISSING else "b" if field.b is MISSING else None
    return {"path": field.path, "a_value": a, "b_value": b, "missing": missing}
