"""Telling what the program does from what libraries do on their own account.

Housekeeping is neither a step nor an effect. `withholding.py` keeps a replay from sending it.
"""

import sys
from enum import Enum
from functools import lru_cache
from types import FrameType

from agentdb.runtime.hooks.telemetry import SENDERS
from agentdb.runtime.scope import scopes
from agentdb.source.project import Project

# What these do on their own account is housekeeping. The import system stands for any library
# that is setting itself up.
_HOUSEKEEPERS = (
    "platform.",
    "ctypes.util.",
    "uuid.",
    "pdb.",
    "tempfile.",
    "importlib._bootstrap",
    "_frozen_importlib",
    "agentdb.store.",
    "agentdb.providers.",
    "agentdb.analysis.",
    "agentdb.archive.",
    "agentdb.sql.",
    "agentdb.system.",
)


class Chore(Enum):
    """A kind of housekeeping. The value is what --allow takes, to let a replay send it."""

    SETTING_UP = "setting up"
    LOGGING = "logging"
    TELEMETRY = "telemetry"


def accountable_scope() -> scopes.Scope | None:
    """The current scope, unless what is being done is part of a request, or housekeeping."""
    scope = scopes.current()
    if scope is None or scope.in_transport or is_housekeeping(scope.run.project):
        return None
    return scope


def chore_of(scope: scopes.Scope) -> Chore | None:
    """Which housekeeping has led here, if any."""
    if scope.lane.is_telemetry:
        return Chore.TELEMETRY
    return None if scope.in_transport else _chore(scope.run.project)


def is_housekeeping(project: Project) -> bool:
    return _chore(project) is not None


def _chore(project: Project) -> Chore | None:
    frame: FrameType | None = sys._getframe(2)
    in_library = True
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        # A log handler or a trace exporter is exempt even if it is the project's own.
        if module.startswith(("logging.", "loguru.")):
            return Chore.LOGGING
        if _sends(module, frame.f_code.co_qualname):
            return Chore.TELEMETRY
        if in_library and module.startswith(_HOUSEKEEPERS):
            return Chore.SETTING_UP
        in_library = in_library and not project.name_of(frame.f_code.co_filename)
        frame = frame.f_back
    return None


def is_telemetry() -> bool:
    """Whether a library's telemetry has led here."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _sends(f"{frame.f_globals.get('__name__')}.", frame.f_code.co_qualname):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=4096)
def _sends(module: str, function: str) -> bool:
    # A module's own top level may import anything, the project included.
    return function != "<module>" and f"{module}{function}.".startswith(SENDERS)
