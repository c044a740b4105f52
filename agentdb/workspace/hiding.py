"""Hiding the digests of files that hold secrets.

A version is named by the digest of its true bytes. Beside its text with placeholders, that would
let anyone test a guess at the secret. So such a digest is stored under the user's key instead.

A database's is hidden only in an export, as later runs find its patches by their plain digests.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

from agentdb.core.events import FILE_CHANGED, FILE_FOUND, FILE_VERSION, Event
from agentdb.core.records.files import FileVersion, PathRecord
from agentdb.core.secret_labels import KEY_ID_DIGITS, is_ours, keyed
from agentdb.workspace.places import may_hold_secrets
from agentdb.workspace.states import State, is_file

_DIGITS: Final = 32  # of a plain digest
_OF_A_PATH: Final = (FILE_CHANGED, FILE_FOUND)
_A_SECRET = re.compile(r"\[secret:(?!path:)")


def is_hidden(identity: str) -> bool:
    return len(identity) == _DIGITS + KEY_ID_DIGITS


def is_unverifiable(identity: str) -> bool:
    """Whether it was hidden with another user's key."""
    return is_hidden(identity) and not is_ours(identity)


def hide_digests(events: Sequence[Event], secret: set[str], *, binary_too: bool) -> None:
    """Change one run's events in place. Their values must be in `value`.

    `secret` has the versions that earlier events showed to hold one, and gets the new ones.
    """
    _add_versions_with_secrets(events, secret, binary_too)

    def shown(identity: str) -> str:
        return keyed(identity) if identity in secret and not is_hidden(identity) else identity

    def shown_state(stored: list[Any] | None) -> list[Any] | None:
        state = _file_with_bytes(stored)
        return replace(state, identity=shown(state.identity)).to_json() if state else stored

    for event in events:
        if event.kind == FILE_VERSION:
            version = FileVersion.from_event(event)
            version.identity = shown(version.identity)
            if version.base is not None:
                version.base = shown(version.base)
        elif event.kind in _OF_A_PATH:
            path = PathRecord.from_event(event)
            path.before, path.after = shown_state(path.before), shown_state(path.after)


def _file_with_bytes(stored: list[Any] | None) -> State | None:
    """Return the state, if it is that of a file which is not empty."""
    state = State.from_json(stored)
    return state if state and is_file(state) and state.size else None


def shows_a_secret(text: str) -> bool:
    return _A_SECRET.search(text) is not None


def _add_versions_with_secrets(events: Sequence[Event], found: set[str], binary_too: bool) -> None:
    for event in events:
        if event.kind == FILE_VERSION:
            version = FileVersion.from_event(event)
            value = version.value or ""
            # In binary data a placeholder cannot be seen, and is never a path's.
            is_in_binary = binary_too and version.is_redacted and '"base64"' in value
            if is_in_binary or shows_a_secret(value) or version.base in found:
                found.add(version.identity)
        elif event.kind in _OF_A_PATH and event.name and may_hold_secrets(f"/{event.name}"):
            path = PathRecord.from_event(event)
            for state in map(_file_with_bytes, (path.before, path.after)):
                if state and not state.is_stamped:
                    found.add(state.identity)
