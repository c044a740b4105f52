"""Following a file's lines from one version of it to another."""

import re


def split_lines(text: str) -> list[str]:
    """As Python and editors count them: a form feed does not end a line."""
    return re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))


class LineMap:
    """Lines count from 1. One that was only re-indented is still the same line."""

    def __init__(self, old: str, new: str) -> None:
        a, b = ([line.strip() for line in split_lines(text)] for text in (old, new))
        shortest = min(len(a), len(b))
        head = next((n for n in range(shortest) if a[n] != b[n]), shortest)
        tail = next((n for n in range(shortest - head) if a[~n] != b[~n]), shortest - head)
        # An edit is usually in one place, and matching is slow, so only the middle is matched.
        from difflib import SequenceMatcher  # which a run need not wait for

        middle = SequenceMatcher(None, a[head : len(a) - tail], b[head : len(b) - tail])
        blocks = [(head + i, head + j, size) for i, j, size in middle.get_matching_blocks()]
        blocks += [(0, 0, head), (len(a) - tail, len(b) - tail, tail)]
        self._moved = {i + n + 1: j + n + 1 for i, j, size in blocks for n in range(size)}

    def exact(self, line: int) -> int | None:
        """Where a line is now, or None if it was changed or removed."""
        return self._moved.get(line)

    def nearest(self, line: int) -> int:
        """Where a line is now, or the line that has taken its place."""
        above = next((n for n in range(line, 0, -1) if n in self._moved), 0)
        return self._moved.get(above, 0) + line - above
