"""Judging, when a tool's body has ended, whether it is known to have changed nothing.

Only such a tool may be served. Any other runs again in a replay: one that was seen to change
something, and one that could reach something which cannot be seen into.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from agentdb.core.objects import own_dict
from agentdb.runtime.state.contents import ABSENT, Difference, Origin
from agentdb.runtime.state.kinds import package_of
from agentdb.runtime.state.reach import Reach
from agentdb.source.project import Project


class Finding(NamedTuple):
    """Why a tool is not known to have changed nothing."""

    label: str
    is_seen: bool  # the change was, or else the thing is out of sight
    # Whether a replay is refused if the tool cannot safely run again. It is not for a library's
    # globals and compiled parts, which are nearly always caches.
    is_binding: bool


class Watch:
    def __init__(self, project: Project, tool: Any, values: Mapping[str, Any]) -> None:
        self.reach = reach = Reach(project, tool, values)
        self._project = project
        self._code = tool.f_code if type(tool) is FrameType else getattr(tool, "__code__", None)
        # The libraries through which the body has used a connection. What changed in their
        # objects is the state of that connection, which a replay does not make.
        self._clients: set[str] = set()
        self._has_connected = False
        self._process = _process_state() if reach.may_write else {}

    def note_connection(self, frame: FrameType | None) -> None:
        """The body is using a connection, by way of the frames from this one outward."""
        self._has_connected = True
        if not any(contents.origin.libraries for contents in self.reach.contents):
            return
        while frame is not None and frame.f_code is not self._code:
            self._clients.add(package_of(str(frame.f_globals.get("__name__"))))
            frame = frame.f_back
        self._clients -= self.reach.packages

    def changed(self) -> str | None:
        """The name of the first thing that has been seen to change."""
        seen = (each for each in self._findings() if each.is_seen and each.is_binding)
        return next((finding.label for finding in seen), None)

    def finding(self) -> Finding | None:
        """The weightiest. None if the tool is known to have changed nothing."""
        weightiest = None
        for finding in self._findings():
            if finding.is_binding:
                return finding
            weightiest = weightiest or finding
        # Such a tool would have to connect again, for the sake of a cache.
        return None if self._has_connected else weightiest

    def _findings(self) -> Iterator[Finding]:
        reach = self.reach
        if not reach.may_write:
            return
        try:
            clients = set() if any(map(_holds_unsaved, reach.survey.sessions)) else self._clients
            for origin, found in self._differences():
                if found and clients.isdisjoint(origin.libraries):
                    is_binding = found is Difference.CHANGE and not origin.is_remote
                    yield Finding(origin.label, is_seen=True, is_binding=is_binding)
        except Exception:  # another thread is changing it
            yield Finding("what it can reach", is_seen=True, is_binding=True)
        for origin, is_held in reach.survey.doubts:
            if self._clients.isdisjoint(origin.libraries):
                yield Finding(origin.label, is_seen=False, is_binding=is_held)
        for name in reach.not_imported:
            if name in sys.modules and reach.survey.is_own(sys.modules[name]):
                yield Finding(f"the module {name}", is_seen=False, is_binding=False)

    def _differences(self) -> Iterator[tuple[Origin, Difference]]:
        reach, judge = self.reach, self.reach.survey.difference
        for holder in reach.holders:
            present = holder.read()
            for name in sorted({*holder.before, *reach.wanted(holder, present)}):
                old, new = holder.before.get(name, ABSENT), present.get(name, ABSENT)
                # A library's module may gain an attribute merely by being asked for it.
                if old is not new and (holder.is_own or old is not ABSENT):
                    yield holder.origin_of(name), judge(old, new)
        for contents in reach.contents:
            yield contents.origin, contents.difference()
        for origin, read, before in reach.survey.readings:
            yield origin, judge(before, read())
        for label, now in _process_state().items():
            if now != self._process.get(label, now):
                yield Origin(label), Difference.CHANGE


def _holds_unsaved(session: Any) -> bool:
    """Whether SQLAlchemy's session has changes to the program's objects that it has yet to send.

    They are the program's state, though a client holds them.
    """
    fields = own_dict(session)
    modified = own_dict(fields["identity_map"]).get("_modified")
    return bool(fields["_new"] or fields.get("_deleted") or modified)


def _process_state() -> dict[str, Any]:
    """What any library may change, whichever objects it was given."""
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    # The dictionary behind the mapping, which is copied fifty times as fast.
    state = {"the working folder": folder, "os.environ": dict(vars(os.environ).get("_data", ()))}
    if "decimal" in sys.modules:
        context = sys.modules["decimal"].getcontext()
        state["decimal's context"] = (context.prec, context.rounding)
    return state
