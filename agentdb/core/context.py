"""How a model request names its messages without repeating them.

Each message of a run has a number and points at the one that came before it when it first
appeared. A request's context is then a few segments, each `[last message, length]`: one while a
conversation only grows, and one more for each place where it was trimmed or rewritten.
"""

from collections.abc import Callable, Iterable, Sequence

Segments = list[list[int]]


def to_segments(links: Iterable[tuple[int, int | None]]) -> Segments:
    """`links` are a context's messages in order, each as its number and its predecessor's."""
    segments: Segments = []
    for number, previous in links:
        if segments and segments[-1][0] == previous:
            segments[-1][0] = number
            segments[-1][1] += 1
        else:
            segments.append([number, 1])
    return segments


def from_segments(segments: Sequence[list[int]], previous_of: Callable[[int], int]) -> list[int]:
    numbers: list[int] = []
    for last, length in segments:
        chain = [last]
        for _ in range(length - 1):
            chain.append(previous_of(chain[-1]))
        numbers += reversed(chain)
    return numbers
