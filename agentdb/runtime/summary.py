"""What a person is told when a run ends."""

from agentdb.core.text import count, dollars
from agentdb.runtime.fence import allow_flag, describe_effect
from agentdb.runtime.journal import say
from agentdb.runtime.recorder import Recorder
from agentdb.store.runs import Run

_SHOWN = 3


def warn_about_replay(recorder: Recorder) -> None:
    """Say what would keep the run from replaying cleanly."""
    if observed := recorder.requests.observed:
        recorder.warn(
            f"No function was seen for {', '.join(observed)}, so a replay will execute "
            f"{'it' if len(observed) == 1 else 'them'} again. "
            "Name the function with --tool MODULE:FUNC, or decorate it with @agentdb.tool."
        )
    effects = recorder.fence.outside
    for effect in effects[:_SHOWN]:
        say(f"{describe_effect(effect)} outside any step. A replay will need {allow_flag(effect)}.")
    if len(effects) > _SHOWN:
        say(f"There are {len(effects) - _SHOWN} more such effects. `agentdb info` lists them.")


def announce(run: Run) -> None:
    cost = "cost unknown" if run.cost_usd is None else dollars(run.cost_usd)
    totals = f"{count(run.steps, 'step')}, {cost}"
    say(f"recorded {run.label}: {totals}. See `agentdb show`.")
