"""Matching a recorded value, which has placeholders, against the value that the program has today.

A label made with this user's key is checked against today's text. One made with another key cannot
be. It is paired with whatever secret stands in its place, and must then mean that one throughout.
"""

import base64
import re
from contextlib import suppress
from typing import Any

from agentdb.core.redaction import Redactor, spelled, unspelled
from agentdb.core.secret_labels import KEY_ID_DIGITS, PLACEHOLDER, current, is_foreign, label_of
from agentdb.core.secret_rules import LONGEST
from agentdb.core.values import TAG

# What a secret that nothing marks out may be made of, when it stands inside a longer text. With
# spaces or quotes allowed, it could swallow a real difference.
_ONE_WORD = re.compile(r"""[^\s"\\]+""")


class Matching:
    """One comparison. The redactor learns nothing from it until `accept`."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._secrets: dict[str, str] = {}  # by recorded label

    def accept(self) -> None:
        """The two values did match, so the secrets that were met are what their labels mean."""
        for label, secret in self._secrets.items():
            self._redactor.learn_as(label, secret)

    def aligned(self, recorded: Any, now: Any) -> Any:
        """Return `recorded`, with today's text wherever only secrets set the two apart."""
        if recorded == now:
            return recorded
        if isinstance(recorded, str) and isinstance(now, str):
            return self._aligned_text(recorded, now)
        if isinstance(recorded, list) and isinstance(now, list):
            return [*map(self.aligned, recorded, now), *recorded[len(now) :]]
        if not (isinstance(recorded, dict) and isinstance(now, dict)):
            return recorded
        if TAG in recorded and self._hides_bytes(recorded.get("base64"), now.get("base64")):
            recorded = {**recorded, "base64": now["base64"]}
        keys = self._todays_keys(recorded, now)
        return {keys[key]: self.aligned(item, now.get(keys[key])) for key, item in recorded.items()}

    def _todays_keys(self, recorded: dict[str, Any], now: dict[str, Any]) -> dict[str, str]:
        keys = {key: key for key in recorded}
        new = [key for key in now if key not in recorded]
        for key in recorded if new else ():
            if key not in now:
                same = next((each for each in new if self.hides(key, each)), None)
                if same is not None:
                    keys[key] = same
                    new.remove(same)
        return keys

    def _hides_bytes(self, recorded: Any, now: Any) -> bool:
        with suppress(ValueError, TypeError):
            sides = (base64.b64decode(side, validate=True) for side in (recorded, now))
            return self.hides(*(side.decode(errors="surrogateescape") for side in sides))
        return False

    def _aligned_text(self, recorded: str, now: str) -> str:
        if self.hides(recorded, now):
            return now
        # They differ elsewhere too, perhaps only in an id that the program made up. Whoever looks
        # at that next should not trip over the labels.
        theirs, ours = (list(PLACEHOLDER.finditer(side)) for side in (recorded, now))
        if len(theirs) == len(ours):
            for old, new in zip(theirs, ours, strict=True):
                if self.hides(old[0], new[0]):
                    recorded = recorded.replace(old[0], new[0])
        return recorded

    def hides(self, recorded: str, now: str) -> bool:
        """Whether `recorded` is `now` with secrets replaced."""
        if "[secret:" not in recorded and "[secret:" not in now:
            return recorded == now
        fill = self._redactor.filled
        first, *rest = PLACEHOLDER.split(fill(recorded))
        text = fill(now)
        if not text.startswith(first):
            return False
        marked = sorted({fill(found[0]) for found in PLACEHOLDER.finditer(now)}, key=len)[::-1]
        at, secrets = len(first), dict(self._secrets)
        for label, suffix, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            same = PLACEHOLDER.match(text, at)
            if same and current(same[1]) == current(label):
                end = same.end()
            elif label in secrets:
                form = spelled(secrets[label], suffix)
                end = at + len(form) if text.startswith(form, at) else -1
            else:
                if is_foreign(label):
                    is_whole_value = not (first or after) and len(rest) == 3
                    end = _end_of_unchecked(text, at, after, marked, is_whole_value)
                else:
                    end = _end_of_checked(text, at, current(label), suffix, after)
                secret = unspelled(text[at:end], suffix)
                if self._is_taken(label, secret, secrets):
                    return False
                secrets[label] = secret
            if end <= at or not text.startswith(after, end):
                return False
            at = end + len(after)
        if at != len(text):
            return False
        self._secrets = secrets
        return True

    def _is_taken(self, label: str, secret: str, secrets: dict[str, str]) -> bool:
        """Two labels of one key were two secrets, so they cannot be the same one today."""
        labels = [other for other, same in secrets.items() if same == secret]
        labels.append(self._redactor.label_of(secret))
        same_key = (other[:KEY_ID_DIGITS] == label[:KEY_ID_DIGITS] for other in labels)
        return is_foreign(label) and any(same_key)


def _end_of_checked(text: str, start: int, label: str, suffix: str | None, after: str) -> int:
    """Return where the secret with this label ends, if it starts at `start`. Otherwise -1."""
    end = start
    while (end := text.find(after[:20], end + 1, start + LONGEST)) >= 0:
        if label_of(unspelled(text[start:end], suffix)) == label:
            break
    return end


def _end_of_unchecked(
    text: str, start: int, after: str, marked: list[str], is_whole_value: bool
) -> int:
    """The same for another key's label. `marked` are the secrets that today's rules have found."""
    for secret in marked:
        if text.startswith(secret, start):
            return -1 if "[secret:" in secret else start + len(secret)
    if is_whole_value:
        return -1 if marked else len(text)
    end = text.find(after[:20], start + 1) if after else len(text)
    return end if end > start and _ONE_WORD.fullmatch(text, start, end) else -1
