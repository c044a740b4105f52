"""What the demo says and runs."""

from typing import Final, NamedTuple


class Scene(NamedTuple):
    says: str
    command: str  # as it is typed in a shell
    exit_code: int = 0


OPENING: Final = (
    "This agent books a room and orders pizza for a meetup, and it has a bug. Its model is "
    "scripted and its prices are made up, so it needs no key and no network. The commands are real."
)

SCENES: Final = (
    Scene(
        "Record a run that goes well. The agent has no agentdb code in it.",
        "agentdb run --name good agent.py march.csv",
    ),
    Scene(
        "Record the next month's. 18 people turn up again, and go hungry.",
        "agentdb run --name bad agent.py april.csv",
    ),
    Scene(
        "Ask SQL what the tools did.",
        'agentdb sql "SELECT r.name AS run, step, t.name AS tool, args, result\n'
        '  FROM tool_calls t JOIN runs r USING (run_id) ORDER BY r.started_at, step"',
    ),
    Scene("Find where the two runs part.", "agentdb diff good bad", exit_code=1),
    Scene("Reproduce the bad run. No model is called and no tool runs.", "agentdb replay bad"),
    Scene(
        "Is the count to blame? Go back to step 4, correct it, and carry on live.",
        """agentdb fork bad --at 4 --name fixed --result '{"guests": 18}'""",
    ),
    Scene(
        "Each run sent two mails. The replay sent none, and the fork did not rebook.",
        "cat outbox.txt",
    ),
)

YOUR_TURN: Final = (
    "Your turn. count_guests() in agent.py misses those who wrote 'Yes'. Fix it, then run your "
    "code from step 4, without booking the room again:"
)
NEXT_COMMAND: Final = "agentdb fork bad --at 4"
