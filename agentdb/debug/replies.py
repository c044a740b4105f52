"""The forms that an answer to a program's question may take."""

from typing import Any

from agentdb.core.errors import BadInput

_VERDICTS = {"approve": True, "reject": False, "deny": False, "yes": True, "no": False}


def read_reply(reply: Any, *, takes_value: bool = True) -> tuple[bool, Any]:
    """Whether it approves, and what `agentdb.ask()` is to return.

    It is `{"type": "approve"}` or `{"type": "reject"}`, with an optional `value`, or a bare value.
    """
    if isinstance(reply, dict) and "type" in reply and reply.keys() <= {"type", "value"}:
        if not isinstance(reply["type"], str) or reply["type"] not in _VERDICTS:
            raise BadInput(f"An answer's type is approve or reject, not {reply['type']!r}.")
        approves = _VERDICTS[reply["type"]]
        return approves, reply.get("value", True) if approves else False
    if isinstance(reply, str) and (word := reply.strip().lower()) in _VERDICTS:
        return _VERDICTS[word], _VERDICTS[word]
    if not (takes_value or isinstance(reply, bool)):
        raise BadInput(f"A guard's answer is approve or reject, not {reply!r}.")
    return reply is not False, reply
