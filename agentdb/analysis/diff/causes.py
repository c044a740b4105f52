"""Telling a difference that follows from an earlier one from a difference that is new."""

import re
from collections.abc import Iterable
from typing import Any

from agentdb.core.compare import MISSING, Difference
from agentdb.core.values import to_json
from agentdb.store.recording import Step

_WORD = re.compile(r"\w+")


def _text(value: Any) -> str:
    return "" if value is MISSING else value if isinstance(value, str) else to_json(value)


def _own_words(field: Difference) -> tuple[set[str], set[str]]:
    """The words that only `a` has, and those that only `b` has."""
    a, b = (set(_WORD.findall(_text(side))) for side in (field.a, field.b))
    return a - b, b - a


class Causes:
    """What has differed so far. It is told of each difference in turn."""

    def __init__(self) -> None:
        self._differing: tuple[set[int], set[int]] = (set(), set())
        self._words: tuple[set[str], set[str]] = (set(), set())
        self._unread: list[Difference] = []
        self._requested: set[int] = set()

    def outcome_differs(self, a: Step | None, b: Step | None, fields: Iterable[Difference]) -> None:
        for step, numbers in zip((a, b), self._differing, strict=True):
            if step:
                numbers.add(step.number)
        self._unread += fields

    @property
    def any_outcome(self) -> bool:
        return any(self._differing)

    def asked_for(self, a: Step | None, b: Step | None) -> bool:
        """Whether a reply that differed asked for either step."""
        return any(
            step and step.started.requested_by in numbers
            for step, numbers in zip((a, b), self._differing, strict=True)
        )

    def explains(self, field: Difference, role: str | None = None) -> bool:
        """Whether a field of a request, in a message of that role if any, is nothing new."""
        # A changed setting or prompt is a cause once, however many requests repeat it.
        key = hash((field.path, _text(field.a), _text(field.b)))
        repeated = key in self._requested
        self._requested.add(key)
        if repeated or (role in ("assistant", "tool") and self.any_outcome):
            return True
        # A program passes results on in any form, so look for their words and not their values.
        while self._unread:
            for known, words in zip(self._words, _own_words(self._unread.pop()), strict=True):
                known |= words
        a, b = _own_words(field)
        return bool(a or b) and a <= self._words[0] and b <= self._words[1]
