"""What sets the bad runs apart from the good ones.

`observations` lists what each run did, `traits` turns that into things that a run has or has not,
and `evidence` weighs how well each trait separates the groups. Of traits that separate them equally
well, the earliest is the suspect, since the later ones may only follow from it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from statistics import median
from typing import Final

from agentdb.analysis.diverge.evidence import FALSE_ALARMS, Fisher, within_groups
from agentdb.analysis.diverge.groups import Groups
from agentdb.analysis.diverge.observations import NEVER, Observer, shown
from agentdb.analysis.diverge.suspects import Findings, Suspect
from agentdb.analysis.diverge.traits import Table, Trait
from agentdb.core.text import count
from agentdb.sql.conditions.selecting import likely_slip
from agentdb.store.store import Store

MAX_CANDIDATES: Final = 400
MAX_SUSPECTS: Final = 10
MAX_CONSEQUENCES: Final = 12
EQUAL: Final = 0.98  # evidence this close to the best separates as well
SHARED: Final = 0.8  # of its bad runs, that a consequence shares with its cause

Progress = Callable[[int, int], None]

_OPPOSITE = {"=": "!=", ">=": "<"}
_KINDS = ("model", "tool", "http", "line", "source", "tag")


@dataclass
class _Candidate:
    trait: Trait
    evidence: float
    # The bad runs that have it, and the moment at which each does. It is None for an absence.
    shows: dict[int, float | None]
    # When it typically shows, or would have, and the soonest that it could have had an effect.
    moment: float
    soonest: float

    @property
    def order(self) -> tuple[object, ...]:
        """Earliest first, and at one moment the one that says most."""
        trait, path = self.trait, self.trait.field.path
        kind = _KINDS.index(trait.field.kind) if trait.field.kind in _KINDS else 1
        aspect = 0 if path in ("model", "calls") else 2 if path in ("before", "after") else 1
        return self.moment, kind, aspect, trait.negated, trait.test != "=", path.startswith("len(")


def search(
    store: Store, groups: Groups, progress: Progress | None, only: str | None = None
) -> Findings:
    """With `only`, the suspects are those that this bad run has."""
    bad, good = _comparable(groups)
    fisher = Fisher(len(bad), len(good))
    findings = Findings([], len(bad), len(good))
    if not bad or not good or fisher.most(len(bad)) < -math.log(FALSE_ALARMS):
        findings.note = _too_few(store, groups, len(bad), len(good))
        return findings
    runs, table, observer = bad + good, Table(len(bad)), Observer(store)
    for number, run_id in enumerate(runs):
        table.add(number, observer.observe(run_id))
        if progress:
            progress(number + 1, len(runs))

    sizes, scored = Counter[int](), list[tuple[float, Trait]]()
    seen: set[tuple[bool, int]] = set()
    for trait in _traits(table, groups, fisher):
        # Traits of the very same runs are one chance of a coincidence, not several.
        if trait.pattern is None or (trait.negated, trait.pattern) not in seen:
            sizes[trait.bad + trait.good] += 1
            seen.add((trait.negated, trait.pattern or 0))
        if (evidence := fisher.evidence(trait.bad, trait.good)) > -math.log(FALSE_ALARMS):
            scored.append((evidence, trait))
    bar, tried = fisher.bar(sizes)
    findings.tried = sizes.total()

    candidates = [
        _located(trait, evidence, len(bad)) for evidence, trait in _strongest(scored, bar)
    ]
    if groups.group_of is not None:
        labels = [groups.group_of[run_id] for run_id in runs]
        for each in candidates:
            each.evidence = min(each.evidence, _evidence_within(each.trait, labels, len(bad)))
    wanted = bad.index(only) if only in bad else None
    candidates = [
        c for c in candidates if c.evidence >= bar and (only is None or wanted in c.shows)
    ]

    def suspect(candidate: _Candidate) -> Suspect:
        return _suspect(candidate, runs, fisher, tried, wanted)

    for lead, later in _folded(candidates):
        findings.suspects.append(replace(suspect(lead), consequences=list(map(suspect, later))))
    if not findings.suspects:
        findings.note = f"Nothing stands out among the {findings.tried:,} traits that were tried."
    return findings


def _comparable(groups: Groups) -> tuple[list[str], list[str]]:
    """Within groups, only those that have both kinds of run say anything."""
    if (group_of := groups.group_of) is None:
        return groups.bad, groups.good
    bad, good = ({group_of.get(run) for run in runs} for runs in (groups.bad, groups.good))
    mixed = (bad & good) - {None}
    return [r for r in groups.bad if group_of.get(r) in mixed], [
        r for r in groups.good if group_of.get(r) in mixed
    ]


def _too_few(store: Store, groups: Groups, bad: int, good: int) -> str:
    if not groups.bad:
        return f"No finished run is bad. {likely_slip(store, groups.conditions[0])}".rstrip()
    if not groups.good:
        return "No finished run is good, so there is nothing to compare the bad ones with."
    where = f" that share a {groups.group_by}" if groups.group_by else ""
    runs = f"{count(bad, 'bad run')} and {count(good, 'good run')}{where}"
    return f"There are too few runs: with {runs}, even a perfect split could be chance."


def _traits(table: Table, groups: Groups, fisher: Fisher) -> Iterator[Trait]:
    defines = cache(groups.defines)
    for trait in table.traits():
        if defines(trait.field):
            continue
        yield trait
        # The opposite of an order is the other order, and of a threshold the other threshold.
        path = trait.field.path
        if path == "calls" or (trait.test == "=" and path not in ("before", "after")):
            yield replace(
                trait, bad=fisher.bad - trait.bad, good=fisher.good - trait.good, negated=True
            )


def _strongest(scored: list[tuple[float, Trait]], bar: float) -> list[tuple[float, Trait]]:
    """Of a field's thresholds, only the best."""
    kept, cut = list[tuple[float, Trait]](), set[object]()
    for evidence, trait in sorted(scored, key=lambda pair: -pair[0]):
        key = (trait.field, trait.test, trait.negated)
        if evidence < bar or (len(kept) >= MAX_CANDIDATES and evidence < kept[0][0] * EQUAL):
            break
        if key not in cut:
            kept.append((evidence, trait))
        if trait.test != "=":
            cut.add(key)
    return kept


def _located(trait: Trait, evidence: float, bad: int) -> _Candidate:
    found = trait.find()
    shows: dict[int, float | None]
    if trait.negated:
        shows = {run: None for run in range(bad) if run not in found}
        moments = [moment for run, moment in found.items() if run >= bad]
    else:
        shows = {run: moment for run, moment in found.items() if run < bad}
        moments = [found[run] for run in shows]
    typical = median(moments)
    return _Candidate(trait, evidence, shows, typical, min(moments) if trait.negated else typical)


def _evidence_within(trait: Trait, labels: list[str], bad: int) -> float:
    found, tables = trait.find(), dict[str, list[int]]()
    for run, label in enumerate(labels):
        table = tables.setdefault(label, [0, 0, 0, 0])
        table[run >= bad] += (run in found) != trait.negated
        table[2 + (run >= bad)] += 1
    return within_groups((a, b, c, d) for a, b, c, d in tables.values())


def _folded(candidates: list[_Candidate]) -> Iterator[tuple[_Candidate, list[_Candidate]]]:
    for _ in range(MAX_SUSPECTS):
        if not candidates:
            return
        best = max(each.evidence for each in candidates)
        lead = min((c for c in candidates if c.evidence >= best * EQUAL), key=lambda c: c.order)
        later, rest = list[_Candidate](), list[_Candidate]()
        for each in sorted(candidates, key=lambda c: c.order):
            shares = len(each.shows.keys() & lead.shows.keys()) >= SHARED * len(each.shows)
            if each is not lead:
                (later if shares and each.moment >= lead.soonest else rest).append(each)
        # Two values of one field, one there and one gone, tell the same thing.
        told = {c.trait.field: c for c in reversed(later) if c.evidence >= lead.evidence / 2}
        told.pop(lead.trait.field, None)
        yield lead, sorted(told.values(), key=lambda c: c.order)[:MAX_CONSEQUENCES]
        candidates = rest


def _suspect(
    candidate: _Candidate, runs: list[str], fisher: Fisher, tried: int, example: int | None
) -> Suspect:
    trait = candidate.trait
    example = max(candidate.shows) if example is None else example
    moment = candidate.shows[example]
    return Suspect(
        *trait.field,
        _OPPOSITE[trait.test] if trait.negated else trait.test,
        shown(trait.value),
        trait.negated or trait.test == "absent",
        trait.bad,
        fisher.bad,
        trait.good,
        fisher.good,
        runs[example],
        None if moment is None or moment >= NEVER else int(moment),
        p=min(1.0, math.exp(-candidate.evidence) * tried),
        due=None if candidate.moment >= NEVER else int(candidate.moment),
    )
