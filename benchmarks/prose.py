"""Realistic text. Filler would flatter compression, and the search for secrets."""

import random
from collections.abc import Iterator
from pydoc_data.topics import topics


def passages(length: int) -> Iterator[str]:
    """Pieces of Python's own manual, which mixes prose and code. No two are the same."""
    manual = "".join(topics.values())
    starts = list(range(len(manual) - length))
    random.Random(0).shuffle(starts)
    seen = set()
    for start in starts:
        if (passage := manual[start : start + length]) not in seen:
            seen.add(passage)
            yield passage
