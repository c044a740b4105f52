"""Pairing the items of two sequences in which some neighbours have no order among themselves."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Final, NamedTuple

# Keys run from strict to loose. The first only breaks ties between items that share the second,
# which is an item's identity.
IDENTITY: Final = 1
# The longest common subsequence needs a bit for each pair of items. Levenshtein does not.
MAX_LCS_PAIRS: Final = 200_000_000

Keys = tuple[Hashable, ...]
Pair = tuple[int | None, int | None]


class Item(NamedTuple):
    keys: Keys
    parallel: bool = False  # with the item before it


class _Batch:
    """A stretch of items in no particular order, of which `left` are not yet paired."""

    # A long run has a batch for every step, so a batch owns no container until it is searched.
    __slots__ = ("_by_key", "left", "size", "start", "unpaired")

    def __init__(self, unpaired: list[Keys | None], start: int) -> None:
        self.unpaired = unpaired  # of the whole side
        self.start = start
        self.size = self.left = 1
        self._by_key: dict[int, dict[Hashable, deque[int]]] | None = None

    def members(self) -> list[tuple[int, Keys]]:
        indexes = range(self.start, self.start + self.size)
        return [(index, keys) for index in indexes if (keys := self.unpaired[index])]

    def remove(self, index: int) -> None:
        self.unpaired[index] = None
        self.left -= 1

    def find(self, level: int, key: Hashable) -> int | None:
        if self.size == 1:
            keys = self.unpaired[self.start]
            return self.start if keys and keys[level] == key else None
        self._by_key = self._by_key or {}
        if level not in self._by_key:
            self._by_key[level] = {}
            for index, keys in self.members():
                self._by_key[level].setdefault(keys[level], deque()).append(index)
        waiting = self._by_key[level].get(key)
        while waiting and self.unpaired[waiting[0]] is None:
            waiting.popleft()
        return waiting[0] if waiting else None

    def signature(self, level: int) -> Hashable:
        if self.size == 1 and (keys := self.unpaired[self.start]):
            return keys[level]
        found = {keys[level] for _, keys in self.members()}
        return found.pop() if len(found) == 1 else frozenset(found)


def _batches(items: Sequence[Item]) -> list[_Batch]:
    unpaired: list[Keys | None] = [item.keys for item in items]
    batches: list[_Batch] = []
    for index, item in enumerate(items):
        if item.parallel and batches:
            batches[-1].size = batches[-1].left = batches[-1].size + 1
        else:
            batches.append(_Batch(unpaired, index))
    return batches


def _matches(a: list[Hashable], b: list[Hashable], lcs: bool) -> Iterator[tuple[int, int]]:
    # 0 and 1 stand for all that only one side has, which keeps the alphabet small.
    codes = {key: code for code, key in enumerate(set(a).intersection(b), 2)}
    if not codes:
        return
    from rapidfuzz.distance import Indel, Levenshtein  # slow to import, and equal runs need none

    x, y = [codes.get(key, 0) for key in a], [codes.get(key, 1) for key in b]
    if lcs and len(a) * len(b) <= MAX_LCS_PAIRS:
        edits = Indel.editops(x, y)
    else:
        edits = Levenshtein.editops(x, y, score_hint=64)
    for block in edits.as_matching_blocks():
        for offset in range(block.size):
            yield block.a + offset, block.b + offset


class _Aligner:
    def __init__(self, levels: int) -> None:
        self.partners: dict[int, int] = {}
        self._loosest = levels - 1
        # Levenshtein goes first because it keeps a loop in step past a changed call, where the
        # longest common subsequence is as happy to slip by an iteration.
        self._passes = [(IDENTITY, False), *((level, True) for level in range(IDENTITY, levels))]

    def align(self, a: list[_Batch], b: list[_Batch], depth: int = 0) -> None:
        a, b = self._walk(a, b)
        if not a or not b or depth == len(self._passes):
            return
        if len(a) == len(b) == 1:
            self._pair(a[0], b[0], self._loosest)
            return
        level, lcs = self._passes[depth]
        i = j = 0
        ours, theirs = ([batch.signature(level) for batch in side] for side in (a, b))
        for x, y in _matches(ours, theirs, lcs):
            if x > i and y > j:
                self.align(a[i:x], b[j:y], depth + 1)
            self._pair(a[x], b[y], self._loosest)
            # What is left of a batch may still find a partner in the stretch that follows.
            i, j = x + (not a[x].left), y + (not b[y].left)
        self.align(a[i:], b[j:], depth + 1)

    def _walk(self, a: list[_Batch], b: list[_Batch]) -> tuple[list[_Batch], list[_Batch]]:
        """Pair from the front for as long as both sides can be read in one order."""
        i = j = 0
        while i < len(a) and j < len(b):
            self._pair(a[i], b[j], IDENTITY)
            if a[i].left and b[j].left:
                break
            i, j = i + (not a[i].left), j + (not b[j].left)
        return a[i:], b[j:]

    def _pair(self, a: _Batch, b: _Batch, loosest: int) -> None:
        few, many = (a, b) if a.left <= b.left else (b, a)
        # With one item on each side there is no better partner to look for.
        for level in range(loosest if many.left == 1 else 0, loosest + 1):
            for index, keys in few.members():
                if (other := many.find(level, keys[level])) is not None:
                    few.remove(index)
                    many.remove(other)
                    i, j = (index, other) if few is a else (other, index)
                    self.partners[i] = j


def align(a: Sequence[Item], b: Sequence[Item]) -> list[Pair]:
    """Every index of both sides once, in `a`'s order. Paired items share their loosest key.

    Items that share a key must share all the looser ones.
    """
    aligner = _Aligner(len(a[0].keys) if a else 0)
    aligner.align(_batches(a), _batches(b))
    alone = deque(sorted(set(range(len(b))).difference(aligner.partners.values())))
    pairs: list[Pair] = []
    for i in range(len(a)):
        j = aligner.partners.get(i)
        while alone and j is not None and alone[0] < j:
            pairs.append((None, alone.popleft()))
        pairs.append((i, j))
    return pairs + [(None, j) for j in alone]
