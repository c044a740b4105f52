"""Noting the order in which deliveries reach the program. `schedule.py` repeats it.

A delivery is anything that reaches the program: headers, a chunk, a result, the end of a sleep.
Each takes a *ticket*, a number that counts through the run.
"""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Final

from agentdb.core.events import Event
from agentdb.core.records.steps import Order
from agentdb.runtime.scope.passes import Bodies, Passes, current_passes
from agentdb.runtime.scope.scopes import Scope
from agentdb.store.recording import Step

_MOST_DISTANCES: Final = 16  # of a long stream, only the last are kept


def pack_tickets(tickets: Iterable[int]) -> list[int]:
    """As pairs of a first ticket and a count."""
    packed: list[int] = []
    for ticket in tickets:
        if packed and packed[-2] + packed[-1] == ticket:
            packed[-1] += 1
        else:
            packed += (ticket, 1)
    return packed


def tickets_in(end: Event | None) -> list[int]:
    packed = Order.from_event(end).tickets if end else ()
    pairs = zip(packed[::2], packed[1::2], strict=True)
    return [ticket for first, length in pairs for ticket in range(first, first + length)]


def tickets_of(step: Step) -> list[int]:
    return tickets_in(step.end)


def distance_of(end: Event, left: int) -> list[int] | None:
    """The loop's passes before a delivery, and callbacks behind it. `left` counts backwards."""
    distances = Order.from_event(end).distances or []
    return distances[-left] if left <= len(distances) else None


class Tickets:
    """Those of one run."""

    def __init__(self, bodies_around: Callable[[int | None], Bodies]) -> None:
        self.bodies_around = bodies_around
        self._numbers = count(1)
        self.latest = 0
        # For each body, the pass of its latest start or delivery. A served body's do not recur.
        self._marks: dict[int | None, tuple[Passes, int]] = {}

    def take(self) -> int:
        self.latest = ticket = next(self._numbers)
        return ticket

    def marked(self, inside: Bodies, passes: Passes) -> int:
        marks = (self._marks.get(body, (None, 0)) for body in inside)
        return max(number if of is passes else 0 for of, number in marks)

    def mark(self, inside: int | None) -> None:
        if passes := current_passes():
            self._marks[inside] = (passes, passes.count)

    def forget(self, step: int) -> None:
        self._marks.pop(step, None)


class Deliveries:
    """Those of one step or timer."""

    __slots__ = ("_distances", "_scope", "taken")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._distances: list[list[int] | None] = []
        self.taken: list[int] = []

    def add(self) -> None:
        tickets, step, distance = self._scope.run.part(Tickets), self._scope.step, None
        self.taken.append(tickets.take())
        if passes := current_passes():
            inside = tickets.bodies_around(step)
            distance = [passes.count - tickets.marked(inside, passes), passes.behind(inside)]
            tickets.mark(step)
        self._distances.append(distance)

    def write_to(self, order: Order) -> None:
        """Note them on the record that ends the step or timer."""
        order.tickets = pack_tickets(self.taken)
        ends_on_a_loop = self._distances and self._distances[-1] is not None
        order.distances = self._distances[-_MOST_DISTANCES:] if ends_on_a_loop else None
