"""Reading a program that an adapter has stopped, without its secrets."""

import ast
import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final

from agentdb.adapters.client import Broken, Client
from agentdb.core.errors import Refused
from agentdb.core.frames import Frame
from agentdb.core.templates import parse_template
from agentdb.core.text import storable
from agentdb.core.values import JsonObject
from agentdb.protocol.refusals import no_frame
from agentdb.runtime.live.inspection import MOST_PARTS, shorten_whole
from agentdb.runtime.run.recorder import Recorder

_MOST_FRAMES: Final = 200
_PREVIEWED_PARTS: Final = 8
_GLOBAL = re.compile(r"global|static", re.IGNORECASE)
_NOT_LOCAL = re.compile(r"global|static|register", re.IGNORECASE)
_GROUP = re.compile(r"\w+ variables|len\(\)")  # debugpy's, which are no variables
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def as_data(shown: str) -> Any:
    """A number, truth value or string as itself, and anything else as the adapter shows it."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(shown)
            if isinstance(value, str):
                return storable(value)
            if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
                return value
    return shown


class View:
    """One stop of one thread."""

    def __init__(self, client: Client, recorder: Recorder, thread: int) -> None:
        self._client, self._redactor = client, recorder.redactor
        self.thread = thread
        found = []
        with suppress(Refused):  # a program that has not begun has no stack
            found = client.ask("stackTrace", threadId=thread, levels=_MOST_FRAMES)["stackFrames"]
        project = recorder.run.project
        paths = [str((frame.get("source") or {}).get("path") or "") for frame in found]
        names = [path and project.name_of(path) for path in paths]
        # As for Python, a library's frames are left out, unless there are no others.
        kept = [n for n, name in enumerate(names) if name] or range(len(found))
        above = kept[0] if kept else 0
        self.is_in_library, self.depth = above > 0, len(found) - above
        self._ids = [found[n]["id"] for n in kept]
        self.stack = [
            Frame(names[n] or paths[n], int(found[n].get("line") or 0), str(found[n]["name"]))
            for n in kept
        ]

    def _id(self, frame: int) -> int:
        if not 0 <= frame < len(self._ids):
            raise no_frame(frame)
        return int(self._ids[frame])

    def _clean(self, name: str, shown: object) -> str:
        if quoted := re.search(r"""(["'])(.*)\1""", text := storable(str(shown))):
            # Its name may show it to be a secret, which is then known wherever it stands.
            self._redactor.tree({re.split(r"\.|->", name)[-1]: quoted[2]})
        return shorten_whole(self._redactor.text(text))

    def _parts(self, whole: JsonObject, most: int = MOST_PARTS) -> list[JsonObject]:
        reference = whole["variablesReference"]
        is_long = (whole.get("indexedVariables") or 0) > most
        some = {"filter": "indexed", "start": 0, "count": most} if is_long else {}
        found = self._client.ask("variables", variablesReference=reference, **some)["variables"]
        kept = [each for each in found if not _GROUP.fullmatch(each["name"])]
        return [each | {"holder": reference} for each in kept[:most]]

    def _shown(self, name: str, found: JsonObject, most: int) -> str:
        """For a struct or an array, gdb gives no text and lldb only an address."""
        shown = str(found.get("value", found.get("result", "")))
        if not found.get("variablesReference") or not re.fullmatch(r"(.* @ 0x\w+)?", shown):
            return self._clean(name, shown)
        parts = self._parts(found, most + 1) if most else []
        fields = [f"{each['name']} = {self._shown(each['name'], each, 0)}" for each in parts[:most]]
        if not most or len(parts) > most:
            fields.append("…")
        return "{" + ", ".join(fields) + "}"

    def _in_scope(self, frame: int, scope: str) -> list[JsonObject]:
        scopes = self._client.ask("scopes", frameId=self._id(frame))["scopes"]
        if scope == "globals":
            wanted = [each for each in scopes if _GLOBAL.search(each["name"])]
        else:
            wanted = [each for each in scopes if not _NOT_LOCAL.search(each["name"])]
        full = (each for each in wanted if each.get("variablesReference"))
        return [part for each in full for part in self._parts(each)]

    def variables(
        self, frame: int = 0, scope: str = "locals", path: Sequence[str] = ()
    ) -> list[JsonObject]:
        found = self._in_scope(frame, scope)
        for name in path:
            holder = next((each for each in found if self._clean("", each["name"]) == name), {})
            if not holder.get("variablesReference"):
                raise Refused(f"There is no {'.'.join(path)} here.")
            found = self._parts(holder)
        return [
            {
                "name": self._clean("", each["name"]),
                "value": self._shown(each["name"].strip("'\""), each, _PREVIEWED_PARTS),
                "type": each.get("type"),
                "has_parts": bool(each.get("variablesReference")),
            }
            for each in found
        ]

    def _evaluate(self, expression: str, frame: int = 0) -> JsonObject:
        # In the context `repl`, some adapters would take it for a command of their own.
        fields = {"expression": expression, "frameId": self._id(frame), "context": "watch"}
        try:
            return self._client.ask("evaluate", **fields)
        except Refused as error:
            raise type(error)(self._redactor.text(error.message), error.hint) from None

    def evaluate(self, expression: str, frame: int = 0) -> str:
        return self._shown(expression, self._evaluate(expression, frame), MOST_PARTS)

    def holds(self, condition: str) -> bool:
        if self._is_python:
            condition = f"bool({condition})"
        shown = self.evaluate(condition).lower()
        return not re.fullmatch(r"0(x0+|\.0*)?|false|nil|null|undefined|''|\"\"|", shown)

    @property
    def _is_python(self) -> bool:
        return bool(self.stack) and self.stack[0].file.endswith(".py")

    def fill(self, template: str) -> str:
        """A logpoint's text. A field that fails shows why, and the rest is still filled in."""

        def field(expression: str) -> str:
            try:
                shown = self.evaluate(expression)
                value = as_data(shown)
                return value if isinstance(value, str) else shown
            except Broken:
                raise
            except Refused as error:
                return f"<{error.message.splitlines()[0]}>"

        if self._is_python:
            parts = parse_template(template)
            return "".join(p if isinstance(p, str) else field(p.expression) for p in parts)
        return _FIELD.sub(lambda found: field(found[1]) if found[1] else found[0][0], template)

    def assign(self, name: str, value: Any) -> Callable[[], object]:
        """Returns a way to take it back. Outside Python, text is an expression."""
        before = self._evaluate(name)
        if before.get("variablesReference") or "..." in before["result"]:
            raise Refused(
                f"{name} could not be put back if the edit were dropped.",
                "Set one of its parts, or assign it with `eval`.",
            )
        text = value if isinstance(value, str) else json.dumps(value)
        if isinstance(value, str) and before.get("type") == "string" and text[:1] != '"':
            text = json.dumps(value, ensure_ascii=False)  # the command line took its quotes
        self._set(name, repr(value) if self._is_python else text)
        # A char is shown as `97 'a'`.
        return lambda: self._set(name, re.sub(r"^(-?\d+) '.*", r"\1", before["result"]))

    def _set(self, name: str, text: str) -> None:
        client = self._client
        if client.capabilities.get("supportsSetExpression"):
            client.ask("setExpression", expression=name, value=text, frameId=self._id(0))
        elif own := self._find(name):
            holder = own["holder"]
            client.ask("setVariable", variablesReference=holder, name=own["name"], value=text)
        else:
            hint = "Name a variable, or a part of one, such as orders[1].usd."
            raise Refused(f"{client.adapter.name} cannot set {name}.", hint)

    def _find(self, name: str) -> JsonObject | None:
        """A variable or a part of one, as its holder lists it."""
        among = [each for scope in ("locals", "globals") for each in self._in_scope(0, scope)]
        found = None
        for word in re.findall(r"\[[^]]*\]|[^.[]+", name):
            if found:
                among = self._parts(found) if found.get("variablesReference") else []
            if len(among) == 1 and not among[0]["name"]:  # dlv's, for what a pointer points to
                among = self._parts(among[0]) if among[0].get("variablesReference") else []
            found = next((each for each in among if each["name"] in (word, word.strip("[]"))), None)
            if found is None:
                break
        return found
