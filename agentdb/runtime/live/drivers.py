"""Who is driving a program. All see each stop, and the first to answer it moves the program."""

import os
import time
from dataclasses import dataclass, field
from typing import Final

from agentdb.core.errors import Refused
from agentdb.core.wording import command
from agentdb.protocol.address import LAUNCHER

IDLE_SECONDS: Final = 600.0


@dataclass(eq=False)
class Driver:
    """Someone who is debugging the program."""

    name: str
    idle: float
    # How many of the moves it has been told of.
    told: int
    heard: float = field(default_factory=time.monotonic)
    # Its connections that are open and waiting. While it has one, it is not idle.
    present: int = 0
    # The question that it was last shown.
    question: object = None


class Drivers:
    def __init__(self) -> None:
        self.named: dict[str, Driver] = {}
        self.moves: list[tuple[str, str]] = []

    def join(self, name: str, idle: float | None = None) -> Driver:
        self.named.pop(LAUNCHER, None)
        driver = self.named.setdefault(name, Driver(name, IDLE_SECONDS, len(self.moves)))
        driver.idle = idle or driver.idle
        return driver

    def find(self, name: str) -> Driver:
        if name not in self.named:
            raise Refused(
                "You are not attached to this program. A session that is idle lets it go.",
                f"To attach: {command('session', 'attach', os.getpid())}",
            )
        self.named[name].heard = time.monotonic()
        return self.named[name]

    def drop_idle(self) -> None:
        for driver in list(self.named.values()):
            if not driver.present and time.monotonic() - driver.heard > driver.idle:
                del self.named[driver.name]

    def news_for(self, driver: Driver) -> list[dict[str, str]]:
        """What the others have done since it last looked."""
        news, driver.told = self.moves[driver.told :], len(self.moves)
        return [{"by": by, "move": move} for by, move in news[-20:] if by != driver.name]

    def check_is_current(self, driver: Driver, saw_another_stop: bool = False) -> None:
        unheard = self.moves[-1:] if saw_another_stop else self.moves[driver.told :]
        for by, move in unheard:
            if by != driver.name:
                raise Refused(
                    f"The stop that you saw was answered by {by} ({move}).",
                    "Run `where`, and decide again.",
                )
