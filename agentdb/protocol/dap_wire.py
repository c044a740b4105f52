"""The Debug Adapter Protocol's framing, for `agentdb dap` and for driving other debuggers."""

import json
import threading
from typing import IO, Any, Final

from agentdb.core.errors import AgentdbError
from agentdb.core.text import shorten
from agentdb.core.values import JsonObject

MAX_BODY: Final = 2**24
_MAX_HEADER: Final = 1024
_MOST_HEADERS: Final = 16
_NAMED_BY: Final = {"request": "command", "response": "command", "event": "event"}


class Malformed(AgentdbError):
    """What came is not the protocol."""


class BadBody(Malformed):
    """Its framing was sound, so the next message can still be read."""


class Wire:
    """One thread reads, and any may write."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sent = 0
        self._writing = threading.Lock()

    def read(self) -> JsonObject | None:
        """None once the other side has closed."""
        if (length := self._read_length()) is None:
            return None
        if len(body := self._incoming.read(length)) < length:
            raise Malformed(f"A message ended after {len(body):,} of its {length:,} bytes.")
        try:
            message = json.loads(body.decode(errors="replace"))
        except (ValueError, RecursionError) as error:
            raise BadBody(f"A message is not JSON: {error}.") from None
        key = _NAMED_BY.get(str(message.get("type"))) if isinstance(message, dict) else None
        if key is None or not isinstance(message.get(key), str):
            raise BadBody("A message is not a request, a response or an event.")
        return dict(message)

    def _read_length(self) -> int | None:
        length = None
        for nth in range(_MOST_HEADERS):
            if not (line := self._incoming.readline(_MAX_HEADER)):
                if nth == 0:
                    return None
                raise Malformed("A message ended in its header.")
            if not line.strip():
                break
            name, colon, value = line.decode(errors="replace").strip().partition(":")
            is_length, value = name.lower() == "content-length", value.strip()
            is_sound = value.isdecimal() if is_length else name.replace("-", "").isalpha()
            if not (colon and is_sound and line.endswith(b"\n")):
                raise Malformed(f"{shorten(repr(line.strip())[1:], 80)} is not a message's header.")
            length = int(value) if is_length else length
        else:
            raise Malformed("A message's header does not end.")
        if length is None:
            raise Malformed("A message has no Content-Length.")
        if length > MAX_BODY:
            raise Malformed(f"A message may be at most {MAX_BODY:,} bytes long.")
        return length

    def send(self, kind: str, **fields: Any) -> int:
        """Returns the message's number."""
        with self._writing:
            self._sent += 1
            body = json.dumps({"seq": self._sent, "type": kind, **fields}).encode()
            self._outgoing.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self._outgoing.flush()
            return self._sent

    def respond(self, request: JsonObject, body: JsonObject | None = None, error: str = "") -> None:
        about = {"request_seq": request.get("seq", 0), "command": request["command"]}
        if error:
            # Editors read braces in `format` as fields.
            shown = {"id": 1, "format": "{_text}", "variables": {"_text": error}}
            self.send("response", **about, success=False, message=error, body={"error": shown})
        else:
            self.send("response", **about, success=True, body=body or {})
