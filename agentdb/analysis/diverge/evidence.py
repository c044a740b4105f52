"""How unlikely a split of the runs is by chance, and how many chances there were."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Final

# The most often that any suspect is named when the labels mean nothing.
FALSE_ALARMS: Final = 0.02


class Fisher:
    """Fisher's exact test, one-sided. Evidence is -ln p."""

    def __init__(self, bad: int, good: int) -> None:
        self.bad, self.good = bad, good
        self.evidence: Callable[[int, int], float] = cache(self._evidence)

    def _evidence(self, bad: int, good: int) -> float:
        """That so many bad runs, or more, are among the `bad + good` with some trait."""
        if bad * self.good <= good * self.bad:
            return 0.0
        total = self.bad + self.good
        first = _choose(self.bad, bad) + _choose(self.good, good) - _choose(total, bad + good)
        term = tail = 1.0
        while term > 1e-9 * tail and bad < self.bad and good > 0:
            term *= (self.bad - bad) * good / ((bad + 1) * (self.good - good + 1))
            tail, bad, good = tail + term, bad + 1, good - 1
        return max(0.0, -first - math.log(tail))

    def most(self, runs: int) -> float:
        """The most evidence that a trait of so many runs could give."""
        bad = min(runs, self.bad)
        return self.evidence(bad, runs - bad)

    def bar(self, sizes: Counter[int]) -> tuple[float, int]:
        """The evidence that a suspect needs, and the number of traits that this allows for.

        `sizes` counts the traits tried by how many runs have them. Following Tarone, one that could
        not clear the bar however it fell, such as a value seen once, does not raise it.
        """
        reach = sorted(((self.most(size), traits) for size, traits in sizes.items()), reverse=True)
        tried = 0
        for most, traits in reach:
            if most < math.log((tried + traits) / FALSE_ALARMS):
                # A bar just above what these can reach keeps them out of the count.
                return max(most + 1e-9, math.log(max(tried, 1) / FALSE_ALARMS)), max(tried, 1)
            tried += traits
        return math.log(max(tried, 1) / FALSE_ALARMS), max(tried, 1)


def _choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def within_groups(tables: Iterable[tuple[int, int, int, int]]) -> float:
    """Mantel and Haenszel's test. A table is a group's bad and good with a trait, then in all."""
    excess = variance = 0.0
    for bad, good, all_bad, all_good in tables:
        runs, have = all_bad + all_good, bad + good
        excess += bad - have * all_bad / runs
        variance += have * (runs - have) * all_bad * all_good / (runs * runs * (runs - 1))
    if excess <= 0.5:
        return 0.0
    z = (excess - 0.5) / math.sqrt(variance)
    p = math.erfc(z / math.sqrt(2)) / 2
    if p == 0:  # too small for a float, and its logarithm is close to this
        return z * z / 2
    return -math.log(p)
