"""What the `chat` command and a chat's process both have to know.

They share a private folder. The command writes turns into a named pipe there, and the process
writes what the agent says into a log.
"""

import json
from typing import Final

# Both the kind and the name of a step that is a turn.
TURN: Final = "input"

# The chat's state. Every command touches this file, which puts off the idle time-out.
STATE: Final = "state.json"
# For each write to the log: its start, its end, its time, and whether it is a reply.
MARKS: Final = "log.marks"

# How long a process that was told to end waits: for a turn to finish, for a waiting program to
# wind up, and for SIGTERM to work.
TURN_SECONDS: Final = 2.0
ENDING_SECONDS: Final = 10.0
SIGNAL_SECONDS: Final = 3.0


def packet(text: str | None) -> bytes:
    """Return the bytes that send a person's message down the pipe. None ends the chat.

    The first newline cuts off whatever a killed writer left behind.
    """
    return f"\n{json.dumps({'text': text})}\n".encode()
