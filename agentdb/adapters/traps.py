"""Breakpoints in an adapter's program.

Hits are counted and logpoints filled in here, since adapters disagree on what a hit count means,
and their logpoints' text cannot be told from the program's output.
"""

import re
from collections import Counter, defaultdict
from contextlib import suppress

from agentdb.adapters.client import Broken, Client
from agentdb.adapters.view import View
from agentdb.core.errors import Refused, StoreError
from agentdb.core.values import JsonObject
from agentdb.runtime.run.recorder import Recorder
from agentdb.store.breakpoints import Breakpoint, hit_test, list_breakpoints

# A file, or None for the functions; and a line or a function.
Place = tuple[str | None, int | str]


class AdapterTraps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # By whose they are: a driver's, or with None the store's.
        self.sets: dict[str | None, list[Breakpoint]] = {}
        self._at: dict[Place, list[Breakpoint]] = {}
        self._sent: dict[str | None, list[JsonObject]] = {}
        # What the adapter made of each: its id, and the line that it really is on.
        self._placed: dict[Place, JsonObject] = {}
        self._hits: Counter[Breakpoint] = Counter()
        self._delegates = False

    def send(self, client: Client, entry: str | None = None) -> None:
        """Tell the adapter of what has changed. `entry` is a function to stop in as well."""
        recorder = self._recorder
        if store := recorder.journal.store:
            with suppress(StoreError):
                self.sets[None] = list_breakpoints(store)
        self._delegates = bool(client.capabilities.get("supportsConditionalBreakpoints"))
        self._at = defaultdict(list)
        for each in dict.fromkeys(b for some in list(self.sets.values()) for b in some):
            if each.function:
                self._at[None, each.function].append(each)
            elif each.file:
                with suppress(OSError):
                    text = (recorder.run.project.root / each.file).read_text(errors="replace")
                    self._at[each.file, each.line_in(text) or 0].append(each)
        wanted: dict[str | None, list[JsonObject]] = {file: [] for file in self._sent}
        for place in dict.fromkeys([*self._at, *([(None, entry)] if entry else [])]):
            fields = {"line" if place[0] else "name": place[1]}
            if place[1] != entry and (condition := self._delegated(place)):
                fields["condition"] = condition
            wanted.setdefault(place[0], []).append(fields)
        for file, listed in wanted.items():
            if listed != self._sent.get(file):
                self._send_one(client, file, listed)

    def _delegated(self, place: Place) -> str | None:
        """The condition that the adapter tests by itself, which is far quicker."""
        first, *others = self._at[place]
        return first.condition if self._delegates and not others else None

    def _send_one(self, client: Client, file: str | None, listed: list[JsonObject]) -> None:
        self._sent[file] = listed
        try:
            if file:
                source = {"path": str(self._recorder.run.project.root / file)}
                reply = client.ask("setBreakpoints", source=source, breakpoints=listed)
            elif client.capabilities.get("supportsFunctionBreakpoints"):
                reply = client.ask("setFunctionBreakpoints", breakpoints=listed)
            else:
                raise Refused(f"{client.adapter.name} has no function breakpoints.")
            answers = reply.get("breakpoints") or []
        except Broken:
            raise
        except Refused as error:
            answers = [{"message": error.message} for _ in listed]
        for asked, answer in zip(listed, answers, strict=False):
            self._placed[file, asked.get("name") or asked["line"]] = answer

    def moved(self, news: JsonObject) -> None:
        for placed in self._placed.values():
            if "id" in news and placed.get("id") == news["id"]:
                placed.update(news)

    def warn_of_unset(self) -> None:
        for place, wanted in self._at.items():
            if not (placed := self._placed.get(place, {})).get("verified"):
                why = placed.get("message") or "the adapter has found no code for it."
                self._recorder.journal.warn(
                    f"The breakpoint at {wanted[0].place} is not set: {why}"
                )

    def reached(
        self, stop: JsonObject, view: View, unsaid: bool = False
    ) -> list[tuple[Breakpoint, int]] | None:
        """Those that count this time, with their hits. None if the stop is not one of theirs.

        With `unsaid`, the adapter has not looked for a breakpoint here, nor tested a condition.
        """
        if unsaid:
            stop = {"reason": "breakpoint"}
        places = [place for place in self._at if self._is_at(place, stop, view)]
        counted = []
        for place in places:
            for each in self._at[place]:
                if (self._delegated(place) and not unsaid) or self._holds(each, view):
                    self._hits[each] += 1
                    if hit_test(each.hits)(self._hits[each]):
                        counted.append((each, self._hits[each]))
        return counted if places else None

    def _is_at(self, place: Place, stop: JsonObject, view: View) -> bool:
        placed = self._placed.get(place, {})
        if ids := stop.get("hitBreakpointIds"):
            return placed.get("id") in ids
        if not view.stack or "breakpoint" not in str(stop.get("reason")):
            return False
        file, line, function = view.stack[0]
        if place[0]:
            return (file, line) == (place[0], placed.get("line") or place[1])
        is_named = re.split(r"\.|::", str(place[1]))[-1] in re.findall(r"\w+", function)
        return is_named and stop["reason"] == "function breakpoint"

    def _holds(self, wanted: Breakpoint, view: View) -> bool:
        try:
            return not wanted.condition or view.holds(wanted.condition)
        except Broken:
            raise
        except Refused as error:
            self._recorder.journal.warn(
                f"The condition of the breakpoint at {wanted.place} failed, which counts as no "
                f"hit. {error.message}"
            )
            return False
