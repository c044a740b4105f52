"""One bad run against the good runs of its group.

Two good runs of one task already differ, so a difference counts only as far as good runs, across
the whole store, agree with each other about that tool.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from agentdb.analysis.diff.comparable import key_of
from agentdb.analysis.diverge.groups import Groups
from agentdb.analysis.diverge.search import Progress
from agentdb.analysis.diverge.suspects import Findings, Suspect
from agentdb.core.compare import MISSING, Difference, differences
from agentdb.store.scanning import ActionRow, action_rows
from agentdb.store.store import Store

MAX_SUSPECTS: Final = 10
# A call that failed had no effect, and an agent often just tries again.
FAILED: Final = 0.25
# Below this agreement, good runs differ from each other more often than not.
WEAK: Final = 0.5

# A tool, its arguments, and whether it succeeded.
Key = tuple[str, int, bool]


def _parsed(text: str | None) -> Any:
    return json.loads(text or "null")


def _keyed(store: Store, run_id: str) -> dict[Key, ActionRow]:
    calls = reversed(action_rows(store, run_id))
    return {(c.name, key_of(_parsed(c.args)), c.status == "ok"): c for c in calls}


@dataclass
class _Tally:
    """How often one good run did as another of its group, out of how many chances."""

    agreed: float = 0
    chances: float = 0

    def add(self, agreed: int, others: int) -> None:
        self.agreed += agreed / others
        self.chances += 1

    @property
    def rate(self) -> float:
        # A tool that no good runs have been seen to disagree on is given the benefit of the doubt.
        return (self.agreed + 1) / (self.chances + 1)


class _Agreement:
    def __init__(self) -> None:
        self.calls: dict[str, _Tally] = defaultdict(_Tally)
        self.results: dict[str, _Tally] = defaultdict(_Tally)

    def learn(self, group: list[dict[Key, ActionRow]]) -> None:
        made = Counter(key for run in group for key in run)
        gave = Counter((key, call.result) for run in group for key, call in run.items())
        if len(group) < 2:  # a run has no other to agree with
            return
        for run in group:
            for key, call in run.items():
                if key[2]:
                    self.calls[call.name].add(made[key] - 1, len(group) - 1)
                    if made[key] > 1:
                        self.results[call.name].add(gave[key, call.result] - 1, made[key] - 1)


def explain(store: Store, groups: Groups, run_id: str, progress: Progress | None) -> Findings:
    group_of = groups.group_of or {}
    members: dict[str | None, list[str]] = defaultdict(list)
    for good in groups.good:
        if good != run_id and (good in group_of or groups.group_of is None):
            members[group_of.get(good)].append(good)
    label = group_of.get(run_id)
    peers = [_keyed(store, good) for good in members.get(label, ())]
    others = [bad for bad in groups.bad if bad != run_id and group_of.get(bad) == label]
    findings = Findings([], 1 + len(others), len(peers))
    if not peers:
        where = (
            f" has the {groups.group_by} {label}"
            if label is not None
            else " can be compared with it"
        )
        findings.note = f"No good run{where}."
        return findings

    agreement = _Agreement()
    for done, runs in enumerate(members.values(), 1):
        if len(runs) > 1:
            agreement.learn([_keyed(store, good) for good in runs])
        if progress:
            progress(done, len(members))
    case = _Case(run_id, _keyed(store, run_id), [_keyed(store, bad) for bad in others], peers)
    ranked = sorted(
        case.suspects(agreement), key=lambda pair: (-round(pair[0], 6), pair[1].due or 0)
    )
    findings.suspects = [suspect for _, suspect in ranked[:MAX_SUSPECTS]]
    if not findings.suspects:
        findings.note = "Its tool calls and their results are those of the good runs."
    return findings


def says_little(findings: Findings) -> bool:
    """Whether the runs of a group are too unlike each other for single calls to mean much."""
    agreements = [suspect.agreement or 0 for suspect in findings.suspects]
    return bool(agreements) and max(agreements) < WEAK


@dataclass
class _Case:
    run_id: str
    own: dict[Key, ActionRow]
    other_bad: list[dict[Key, ActionRow]]
    good: list[dict[Key, ActionRow]]

    def suspects(self, agreement: _Agreement) -> Iterator[tuple[float, Suspect]]:
        made = Counter(key for run in self.good for key in run)
        theirs = {key: call for run in self.good for key, call in run.items()}
        left_out = {key: call for key, call in theirs.items() if key not in self.own and key[2]}
        for key, call in self.own.items():
            if key not in theirs:
                instead = self._nearest(call, left_out) if key[2] else None
                field = instead and next(
                    differences(_parsed(call.args), _parsed(left_out.pop(instead).args), "args"),
                    None,
                )
                suspect = self._suspect(key, call, field, agreement.calls[call.name].rate)
                yield (suspect.agreement or 0) * (1 if key[2] else FAILED), suspect
            elif all(run[key].result != call.result for run in self.good if key in run):
                for field in differences(
                    _parsed(call.result), _parsed(theirs[key].result), "result"
                ):
                    suspect = self._suspect(key, call, field, agreement.results[call.name].rate)
                    suspect.bad = 1 + sum(
                        key in r and r[key].result == call.result for r in self.other_bad
                    )
                    yield suspect.agreement or 0, suspect
                    break
        for key, call in left_out.items():
            if 2 * made[key] < len(self.good):
                continue  # most good runs left it out too
            suspect = self._suspect(key, call, None, agreement.calls[call.name].rate)
            suspect.missing, suspect.test, suspect.step = True, "!=", None
            suspect.bad = 1 + sum(key not in run for run in self.other_bad)
            suspect.good = len(self.good) - made[key]
            yield (suspect.agreement or 0) * made[key] / len(self.good), suspect

    def _nearest(self, call: ActionRow, left_out: dict[Key, ActionRow]) -> Key | None:
        """The good runs' call of the same tool that this one most looks like a mistake for."""
        args = _parsed(call.args)
        distance = {
            key: sum(1 for _ in differences(args, _parsed(other.args)))
            for key, other in left_out.items()
            if other.name == call.name
        }
        return min(distance, key=distance.__getitem__, default=None)

    def _suspect(
        self, key: Key, call: ActionRow, field: Difference | None, agreement: float
    ) -> Suspect:
        absent = field is not None and field.a is MISSING
        return Suspect(
            call.kind,
            call.name,
            field.path if field else "args",
            "absent" if absent else "=",
            None if absent else field.a if field else _parsed(call.args),
            False,
            1 + sum(key in run for run in self.other_bad),
            1 + len(self.other_bad),
            0,
            len(self.good),
            self.run_id,
            call.step,
            agreement=round(agreement, 3),
            due=call.step,
            expected=None if field is None or field.b is MISSING else field.b,
        )
