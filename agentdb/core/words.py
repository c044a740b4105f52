"""Whether a text holds any of many words, in far fewer passes than there are words.

Every value of every step is searched for the words that give a secret away. The words are grouped
by their rarest character, and a group is searched only if the text has that character.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Final

_RAREST_FIRST: Final = "@=zjxk_-"  # in prose, code and JSON


@cache
def _around(mark: str, words: tuple[str, ...]) -> re.Pattern[str]:
    """The mark comes first and looks behind itself, so that the search can skip ahead to it."""
    parts = (map(re.escape, word.partition(mark)) for word in words)
    either = "|".join(f"(?<={before}{same}){after}" for before, same, after in parts)
    return re.compile(f"{re.escape(mark)}(?:{either})")


class Words:
    def __init__(self, words: Iterable[str]) -> None:
        self.all = tuple(words)
        by_mark = defaultdict[str, list[str]](list)
        for word in self.all:
            by_mark[next((mark for mark in _RAREST_FIRST if mark in word), word)].append(word)
        self._by_mark = [(mark, tuple(group)) for mark, group in by_mark.items()]

    def any_in(self, text: str) -> bool:
        for mark, words in self._by_mark:
            if mark in text and _around(mark, words).search(text):
                return True
        return False
