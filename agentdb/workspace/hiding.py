"""Hiding the digests of files that hold secrets.

A version is named by the digest of its true bytes. Beside its text with placeholders, that would
let anyone test a guess at the secret. So such a digest is stored under the user's key instead.

A database's is hidden only in an export, as later runs find its patches by their plain digests.
"""

import re
from collections.abc import Sequence
from typing import Final

from agentdb.core.events import FILE_CHANGED, FILE_FOUND, FILE_VERSION, Event
from agentdb.core.secret_labels import KEY_ID_DIGITS, is_ours, keyed
from agentdb.workspace.places import may_hold_secrets
from agentdb.workspace.states import State, is_file

_DIGITS: Final = 32  # of a plain digest
_SIDES: Final = ("from", "to")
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

    for event in events:
        if event.kind == FILE_VERSION:
            event.name = shown(event.name or "")
            if "base" in event.data:
                event.data["base"] = shown(event.data["base"])
        for side, state in _files_in(event):
            event.data[side] = [*event.data[side][:3], shown(state.identity), state.mtime_ns]


def _files_in(event: Event) -> list[tuple[str, State]]:
    if event.kind not in (FILE_CHANGED, FILE_FOUND):
        return []
    states = ((side, State.from_json(event.data.get(side))) for side in _SIDES)
    return [(side, state) for side, state in states if state and is_file(state) and state.size]


def shows_a_secret(text: str) -> bool:
    return _A_SECRET.search(text) is not None


def _add_versions_with_secrets(events: Sequence[Event], found: set[str], binary_too: bool) -> None:
    for event in events:
        if event.kind == FILE_VERSION:
            value = event.value or ""
            # In binary data a placeholder cannot be seen, and is never a path's.
            is_in_binary = binary_too and "redacted" in event.data and '"base64"' in value
            if is_in_binary or shows_a_secret(value) or event.data.get("base") in found:
                found.add(event.name or "")
        elif event.name and _files_in(event) and may_hold_secrets(f"/{event.name}"):
            found.update(state.identity for _, state in _files_in(event) if not state.is_stamped)
