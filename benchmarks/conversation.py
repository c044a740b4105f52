"""Size of the store after a long conversation, against the unique content in it."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from benchmarks.harness import Ratio, scratch
from benchmarks.prose import passages
from tests.support.model_server import ModelServer, call

ROUNDS = (100, 200, 400)


class Workload(NamedTuple):
    label: str
    tools: bool
    asked: int  # characters in a user's message or a tool's result
    answered: int  # and in a reply or a tool's arguments
    at_most: float | None


WORKLOADS = (
    Workload("chat, 1 KB", False, 1024, 1024, 4),
    Workload("tools, 1 KB", True, 1024, 1024, 4),
    Workload("tools, short arguments", True, 1024, 50, None),
    Workload("chat, 50 bytes", False, 50, 50, None),
)


def measure() -> Iterator[Ratio]:
    for workload in WORKLOADS:
        sizes = []
        for rounds in ROUNDS:
            stored, unique = converse(workload, rounds)
            sizes.append(stored)
            yield Ratio(
                f"{workload.label}: {rounds} rounds",
                stored / unique,
                f"{stored / 1024:,.0f} KB for {unique / 1024:,.0f} KB",
                workload.at_most if rounds == ROUNDS[-1] else None,
            )
        # Linear growth makes this 1, and storing each request whole would make it 2.
        early, late = ((sizes[i + 1] - sizes[i]) / (ROUNDS[i + 1] - ROUNDS[i]) for i in (0, 1))
        detail = f"a round adds {early:,.0f} bytes, and later {late:,.0f}"
        yield Ratio(f"{workload.label}: growth", late / early, detail, at_most=1.2)


def converse(workload: Workload, rounds: int) -> tuple[int, int]:
    """The bytes on disk, and the bytes of unique content."""
    texts = list(islice(passages(workload.asked), rounds + 1))
    answers = islice(passages(workload.answered), rounds + 1, None)

    def script(_: object) -> object:
        server.requests.clear()  # it would keep hundreds of megabytes
        return [call("search", query=next(answers))] if workload.tools else next(answers)

    with ModelServer(script) as server, scratch() as project:
        task = {"url": server.url, "rounds": rounds, "texts": texts}
        unique = project.record("talker.py", task, steps=rounds * (2 if workload.tools else 1))
        return project.stored_bytes(), int(unique)
