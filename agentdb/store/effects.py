"""What a recording says of the effects that no step accounts for.

A replay would repeat such an effect, so the recorder's summary and the checks before a replay both
offer advice on it. They get it from here, so that they agree.
"""

import shlex
from typing import Any

from agentdb.core.events import Event
from agentdb.core.remedies import Command
from agentdb.core.wording import offer
from agentdb.protocol.plan import Program
from agentdb.store.recording import Recording


def recording_as_steps(
    outside: list[Event], effects: list[Event], recording: Recording, program: Program
) -> str | None:
    """Advice that repeats none of the effects `outside` any step. `effects` are all of the run's.

    It is to make a step of each function that has one. That would not work, so there is no such
    advice, if the function takes steps itself or others use its connection.
    """
    places = {(effect.file, effect.data.get("function")) for effect in outside}
    stacks = (step.start.data.get("stack", ()) for step in recording.steps.values())
    with_steps = {
        (frame.partition(":")[0], frame.rpartition(" ")[2]) for s in stacks for frame in s
    }
    users: dict[str | None, set[tuple[Any, Any]]] = {}
    for effect in effects:
        users.setdefault(effect.name, set()).add((effect.file, effect.data.get("function")))
    is_shared = any(len(users[effect.name]) > 1 for effect in outside)
    is_nameable = all(file and name and not name.endswith(">") for file, name in places)
    # What goes over a websocket is usually the agent's own conversation.
    has_steps = not places.isdisjoint(with_steps) or any(
        effect.data.get("how") == "websocket" for effect in outside
    )
    if is_nameable and not (is_shared or has_steps or program.kind == "entry"):
        tools = [*program.tools, *sorted(f"{file}:{name}" for file, name in places)]
        flags = [each for tool in tools for each in ("--tool", tool)]
        again = Command(["run", *flags, *shlex.split(program.command)])
        return offer("To have it served, record it as a step", again)
    return None
