"""What it means that a replay, whose steps all matched, printed something else.

If the project has changed and a line is gone, the change has altered the program's answer, and
the replay has diverged. A line that is only added is most likely there for debugging. And where
nothing has changed, the program prints something that is not recorded, such as its process id.
Both of those get a warning.
"""

from pathlib import Path
from typing import Final, NamedTuple

from agentdb.config import load_config
from agentdb.core.compare import PathFilter
from agentdb.core.output import Output, OutputDifference, first_difference
from agentdb.core.records.repeating import Printed
from agentdb.core.redaction import PLACEHOLDER
from agentdb.core.remedies import Ignore
from agentdb.core.wording import offer
from agentdb.protocol.plan import Halt, Plan
from agentdb.source.gaps import LEFT_OUT, with_gaps_filled
from agentdb.store.printed import recorded_output
from agentdb.store.recording import Recording
from agentdb.store.sources import Sources
from agentdb.workspace.history import History

STDOUT: Final = "stdout"  # what --ignore takes


class Judgement(NamedTuple):
    difference: OutputDifference | None
    stop: Halt | None
    warnings: list[str]


def judge_output(recording: Recording, plan: Plan, now: Output) -> Judgement:
    recorded = recorded_output(recording, {None, *plan.entered})
    if recorded is None or plan.given.entry or STDOUT in PathFilter(plan.ignore):
        return Judgement(None, None, [])
    warnings = []
    if any(printed.is_cut for printed in recording.records(Printed)):
        warnings.append("Only the start and the end of its long output were kept and compared.")
    found = first_difference(recorded, now)
    if found is None:
        return Judgement(None, None, warnings)
    if found.is_firm and _has_changed(recording, plan):
        message = f"Diverged in what the program prints.\n{found.describe()}"
        hint = offer("If that does not matter", Ignore(STDOUT))
        stop = Halt("outcome", message, hint, recorded=found.recorded, new=found.now)
        return Judgement(found, stop, warnings)
    warnings.append(f"The program printed something else.\n{found.describe()}")
    return Judgement(found, None, warnings)


def _has_changed(recording: Recording, plan: Plan) -> bool:
    """Whether any of the run's source, or a file that it read, is not what it was."""
    root = load_config(Path(plan.program.cwd)).root.resolve()
    sources = Sources(recording, root)
    for file, then in sources.recorded.items():
        if _differs(then, sources.today(file)):
            return True
    return bool(History(recording, str(root)).read_and_since_changed())


def _differs(recorded: str, today: str) -> bool:
    """The stored source has a placeholder for each secret, and as many lines as it had."""
    if LEFT_OUT in recorded:  # it came from an export
        return with_gaps_filled(recorded, today) != today
    if not PLACEHOLDER.search(recorded):
        return recorded != today
    old, new = recorded.split("\n"), today.split("\n")
    if len(old) != len(new):
        return True
    return any(a != b and a and not PLACEHOLDER.search(a) for a, b in zip(old, new, strict=True))
