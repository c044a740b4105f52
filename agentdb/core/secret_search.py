"""Finding a secret in clear text, given only its label.

A label is a hash, so a secret cannot be read from it, but a guess can be checked against it. This
module makes the guesses. Their number must stay linear in the length of the text.
"""

import re
from collections.abc import Iterator
from typing import Final

_LONGEST: Final = 4096
_MOST_PARTS: Final = 12  # of a word with punctuation in it, such as a URL
_MOST_WORDS: Final = 8  # of a passphrase

_WORD = re.compile(r"""[^\s"\\]{4,}""")
_PLAIN_WORDS = [re.compile(word) for word in (r"[\w-]{8,}", r"[\w.~+/=-]{8,}")]
_PART = re.compile(r"[^\W_]+|.")
_QUOTED = re.compile(r""""([^"\n]{4,200})"|'([^'\n]{4,200})'""")


def candidates(text: str) -> Iterator[str]:
    """Yield the pieces of a text that a program might have taken for a secret.

    They are the whole, each line and its last few words, what is in quotes, and each word, also
    cut at any punctuation.
    """
    if len(text) <= _LONGEST:
        yield from (text, text.strip())
    for line in text.splitlines():
        if len(line) <= 200:
            words = line.strip().split(" ")
            yield from (" ".join(words[-n:]) for n in range(1, min(len(words), _MOST_WORDS) + 1))
    for double, single in _QUOTED.findall(text):
        yield double or single
    for word in set(_WORD.findall(text)):
        if len(word) <= _LONGEST:
            yield from _pieces(word)


def _pieces(word: str) -> Iterator[str]:
    yield word
    if word.isalnum():
        return
    cuts = [0, *(part.end() for part in _PART.finditer(word))]
    if len(cuts) > 2 * _MOST_PARTS:  # a key in base64, say: only its two ends are in doubt
        cuts = cuts[:_MOST_PARTS] + cuts[-_MOST_PARTS:]
        for pattern in _PLAIN_WORDS:
            yield from pattern.findall(word)
    for nth, start in enumerate(cuts):
        yield from (word[start:end] for end in cuts[nth + 1 :] if end - start >= 4)
