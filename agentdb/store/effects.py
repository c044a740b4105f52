"""What a recording says of the effects that no step accounts for.

A replay would repeat such an effect, so the recorder's summary and the checks before a replay both
offer advice on it. They get it from here, so that they agree.
"""

import shlex
from collections import defaultdict

from agentdb.core.frames import parse_stack
from agentdb.core.records.repeating import Effect
from agentdb.core.remedies import Command
from agentdb.core.wording import offer
from agentdb.protocol.plan import Program
from agentdb.store.recording import Recording


def recording_as_steps(
    outside: list[Effect], effects: list[Effect], recording: Recording, program: Program
) -> str | None:
    """Advice that repeats none of the effects `outside` any step. `effects` are all of the run's.

    It is to make a step of each function that has one. That would not work, so there is no such
    advice, if the function takes steps itself or others use its connection.
    """
    places = {(effect.file, effect.function) for effect in outside}
    is_nameable = all(file and name and not name.endswith(">") for file, name in places)
    if not is_nameable or program.kind == "entry":
        return None

    users = defaultdict(set)
    for effect in effects:
        users[effect.target].add((effect.file, effect.function))
    is_shared = any(len(users[effect.target]) > 1 for effect in outside)
    # What goes over a websocket is usually the agent's own conversation.
    has_websocket = any(effect.how == "websocket" for effect in outside)
    if is_shared or has_websocket or not places.isdisjoint(_functions_with_steps(recording)):
        return None

    tools = [*program.tools, *sorted(f"{file}:{name}" for file, name in places)]
    flags = [each for tool in tools for each in ("--tool", tool)]
    again = Command(["run", *flags, *shlex.split(program.command)])
    return offer("To have it served, record it as a step", again)


def _functions_with_steps(recording: Recording) -> set[tuple[str, str]]:
    """Return the file and name of each function that was on the stack of some step."""
    texts = {text for step in recording.steps.values() for text in step.started.stack}
    return {(frame.file, frame.function) for frame in parse_stack(texts)}
