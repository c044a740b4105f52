"""The breakpoints of one run, which may change while it is going.

They come from three places: the store, each attached driver, and `agentdb.breakpoint()`. The first
two are replaced a set at a time.
"""

from contextlib import suppress

from agentdb.core.errors import StoreError
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.probes.breakpoints import Trap
from agentdb.runtime.probes.statements import Statements
from agentdb.store.breakpoints import Breakpoint, list_breakpoints


class Traps:
    def __init__(self, journal: Journal, statements: Statements) -> None:
        self._journal = journal
        self._statements = statements
        # By whose they are: a driver's, or with None the store's.
        self._sets: dict[str | None, dict[Breakpoint, Trap]] = {}
        # Those of `agentdb.breakpoint()`, by place.
        self.in_code: dict[tuple[str, int], Trap] = {}

    def add(self, trap: Trap) -> Trap:
        self._statements.on_load(trap.attach)
        return trap

    def refresh(self) -> None:
        if store := self._journal.store:
            with suppress(StoreError):
                self.set_own(None, [each for each in list_breakpoints(store) if each.is_python])

    def set_own(self, owner: str | None, wanted: list[Breakpoint]) -> None:
        """One that is set again keeps its count of hits."""
        before = self._sets.get(owner, {})
        self._sets[owner] = {
            each: before.pop(each) if each in before else self.add(Trap(each))
            for each in dict.fromkeys(wanted)
        }
        for trap in before.values():
            self._statements.forget(trap.attach)
            trap.detach()

    def unfound(self) -> list[str]:
        return [trap.unfound for trap in self._sets.get(None, {}).values() if trap.unfound]
