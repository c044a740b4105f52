"""Tool calls that a model writes in its text, as code or in a format that the prompt sets out."""

import builtins
import json
import re
from collections.abc import Iterable
from types import FrameType
from typing import Any, Final

from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.state.kinds import ATOMS
from agentdb.runtime.tools.binding import Binding
from agentdb.runtime.tools.detection import declared
from agentdb.runtime.tools.requests import Evidence, Pending
from agentdb.runtime.tools.signature import Signature

MOST_NAMES: Final = 50

# The patterns are compiled at their first use, which spares every program's start.
_NAME = r"[A-Za-z_][\w-]{1,63}"
# get_order(7)
_IN_CODE = r"\b([A-Za-z_]\w{1,63})\("
_IN_PROSE = (
    # Action: get_order    "tool": "get_order"    <function=get_order>
    rf"(?i:action|tool|function|command|name)(?=\W{{0,8}}[:=>\]]\W{{0,8}}({_NAME}))"
    # <get_order>
    rf"|<({_NAME})[ >]"
)
# ```get_order, at the start of a line
_ON_A_FENCE = rf"(?m)^`{{3,}}({_NAME})"
_OFFERS_TOOLS = "[Tt]ool|TOOL|[Ff]unction|[Aa]ction|ACTION|[Cc]ommand"


def names_in_code(reply: str) -> list[str]:
    return [name for name in re.findall(_IN_CODE, reply) if name not in vars(builtins)]


def names_in_prose(reply: str) -> list[str]:
    return [after_key or tag for after_key, tag in re.findall(_IN_PROSE, reply)]


def names_on_fences(text: str) -> list[str]:
    return re.findall(_ON_A_FENCE, text)


def offered_in(prompt: str, names: Iterable[str]) -> set[str]:
    """Those of the names that the prompt may be offering as tools."""
    if not re.search(_OFFERS_TOOLS, prompt):
        return set()
    distinct = list(dict.fromkeys(names))
    return set([name for name in distinct if name in prompt][:MOST_NAMES])


def match_mention(
    signature: Signature, values: dict[str, Any], mention: Pending, frame: FrameType, scope: Scope
) -> Binding | None:
    """Whether a call is the one that a reply's text makes, and which arguments are the model's."""
    found, reply = mention.found.get(id(frame.f_code)), mention.text or ""
    if found is None or (signature.is_factory and signature not in declared):
        return None
    caller = frame.f_back.f_code.co_filename if frame.f_back else ""
    # The model's code is run by `exec` or by a library's interpreter, and computes its arguments.
    is_computed = mention.is_code and not scope.run.project.name_of(caller)
    args = {
        name: value
        for name, value in signature.supplied(values).items()
        if (is_computed and _is_plain(value)) or _is_quoted(value, reply)
    }
    if signature in declared or found.evidence is Evidence.TOOL:
        is_tool = True
    elif found.evidence is Evidence.TABLE:
        # A reply may only choose a handler, which the program then gives data of its own.
        is_tool = bool(args) or not signature.required
    else:
        is_tool = is_computed and caller.startswith("<")
    return Binding(fits=False, args=args) if is_tool else None


def _is_quoted(value: Any, reply: str) -> bool:
    """Whether the model wrote this value, so that it is an argument and not injected context."""
    cls = type(value)
    if cls is str:
        spellings = (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
        return any(spelling in reply for spelling in spellings)
    if cls is bool:
        return str(value).lower() in reply.lower()
    if cls in (int, float):
        return str(value).removesuffix(".0") in reply
    if cls in (list, tuple, dict):
        parts = value.values() if cls is dict else value
        return bool(value) and all(part is None or _is_quoted(part, reply) for part in parts)
    if fields := getattr(cls, "__dataclass_fields__", getattr(cls, "__pydantic_fields__", None)):
        return any(_is_quoted(vars(value).get(name), reply) for name in fields if name in reply)
    return False


def _is_plain(value: Any) -> bool:
    """Whether it is data that a model's code could have computed."""
    return type(value) in ATOMS or type(value) in (list, tuple, dict, set)
