"""Budgets over a block of the program.

The check comes before each step, so a call that is under way is never cut off. Served steps count
as they did in the recording but are not checked. Instead, a replay repeats each recorded trip, so
that it does not depend on today's prices or on how long the replay takes.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import count

from agentdb.core.errors import GuardTripped
from agentdb.core.records.looking import GuardSpend, GuardTrip
from agentdb.core.records.steps import StepEnded
from agentdb.runtime.journal.call import Call
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.scope.guard import Guard
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tape.editor import Editor
from agentdb.store.recording import Step
from agentdb.system.locks import process_lock

_spending = process_lock()  # a guard may enclose several runs, each with a lock of its own


class Guards:
    """The guards' part in one run."""

    def __init__(self, journal: Journal, editor: Editor) -> None:
        self._journal = journal
        self._editor = editor
        self._numbers = count(1)
        self.open: list[Guard] = []

    def enter(self, scope: Scope, label: str, budget: dict[str, float]) -> Scope:
        place = next(scope.stack(), None)
        guard = Guard(label, budget, next(self._numbers), place, scope.step, self._journal.clock)
        self.open.append(guard)
        self._journal.record(self._spend_of(guard))
        return scope._replace(guards=(*scope.guards, guard))

    def leave(self, guard: Guard) -> None:
        self.open = [each for each in self.open if each is not guard]
        if "time" in guard.budget:  # nothing else has changed since the last step
            self._journal.record(self._spend_of(guard))

    def report(self, scope: Scope, step: int | None = None) -> list[GuardSpend]:
        return [self._spend_of(guard, step) for guard in scope.guards]

    def _spend_of(self, guard: Guard, step: int | None = None) -> GuardSpend:
        spend = {
            dimension: [None if dimension in guard.unknown else guard.spent(dimension), limit]
            for dimension, limit in guard.budget.items()
        }
        record = GuardSpend(label=guard.label, number=guard.number, spend=spend)
        record.latest_step, record.inside = step or self._journal.latest, guard.inside
        if guard.place:
            record.file, record.line, _ = guard.place
        return record

    def admit(self, scope: Scope, call: Call, *, enforce: bool) -> None:
        """Count a step that is starting, or raise GuardTripped. The prefix is not checked."""
        with _spending:
            for guard in scope.guards if enforce else ():
                if dimension := guard.exhausted():
                    self._trip(scope, call, guard, dimension, guard.spent(dimension))
            for guard in scope.guards:
                guard.counted["steps"] += 1

    def apply_edits(self, guards: Sequence[Guard]) -> None:
        editor, step = self._editor, self._journal.latest + 1
        for edit in editor.due(step, "set-guard-limit", "disarm-guard"):
            for guard in (each for each in guards if each.label == edit.detail["guard"]):
                if edit.op == "disarm-guard":
                    guard.budget = dict.fromkeys(guard.budget)
                else:
                    guard.budget[edit.detail["dimension"]] = edit.detail["amount"]
                editor.mark(edit, step)

    def repeat(self, scope: Scope, call: Call, trip: GuardTrip) -> None:
        """Trip as the recording did, whatever has been spent now, unless the budget has changed."""
        dimension = trip.dimension
        spent, budget = trip.spend[dimension]
        for guard in scope.guards:
            if guard.label == trip.label and guard.budget.get(dimension) == budget:
                self._trip(scope, call, guard, dimension, spent)

    def _trip(self, scope: Scope, call: Call, guard: Guard, dimension: str, spent: float) -> None:
        budget = guard.budget[dimension] or 0.0
        trip = GuardTrip.from_event(self._spend_of(guard).to_event())
        trip.at, trip.dimension, trip.inside = time.time(), dimension, scope.step
        trip.spend[dimension][0] = spent
        trip.lane, trip.nth = scope.lane.name, scope.lane.crossings
        trip.ticket = self._journal.tickets.take()
        if call.place:
            trip.place = call.place[:2]
        self._journal.record(trip)
        message = f"{guard.has_used(dimension, spent)}, so {call.kind} {call.name} was not started."
        guard.tripped = GuardTripped(message, guard.label, dimension, spent, budget)
        raise guard.tripped

    def charge(self, scope: Scope, model: str, end: StepEnded, cost: float | None) -> None:
        """Add a model call's cost and tokens to every guard around it."""
        usage = end.usage
        if usage.input_tokens is None and (end.status == "error" or end.served == "edit"):
            return
        known = usage.input_tokens is not None and usage.output_tokens is not None
        tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0) if known else None
        for guard in scope.guards:
            for dimension, amount in (("cost", cost), ("tokens", tokens)):
                with _spending:
                    guard.counted[dimension] += amount or 0
                if amount is None and guard.budget.get(dimension) is not None:
                    guard.unknown.add(dimension)
                    if end.status != "cancelled":
                        self._warn(guard, dimension, model, has_usage=known)

    def _warn(self, guard: Guard, dimension: str, model: str, *, has_usage: bool) -> None:
        why = (
            "its price is unknown. Add it under [tool.agentdb.prices] in pyproject.toml."
            if has_usage
            else "its reply gave no token counts. An OpenAI stream has them only with "
            'stream_options={"include_usage": True}.'
        )
        self._journal.warn(
            f"WARNING: guard {guard.label!r} CANNOT LIMIT the {dimension} of {model}: {why}"
        )

    def charge_served(
        self, scope: Scope, steps: Iterable[Step], trips: Iterable[GuardTrip]
    ) -> None:
        """`steps` are a served step and all inside it. `trips` happened in there."""
        for nth, step in enumerate(steps):
            for guard in scope.guards:
                guard.counted["steps"] += nth > 0 and not step.observed
            if step.kind == "model" and step.ended:
                self.charge(scope, step.name, step.ended, step.cost_usd)
        for trip in trips:
            for guard in (each for each in scope.guards if each.label == trip.label):
                guard.tripped = GuardTripped(f"The guard {guard.label!r} tripped.", guard.label)
