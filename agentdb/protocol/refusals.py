"""What a driver is told in the same words by a live program, a recording and an adapter."""

from agentdb.core.errors import Refused


def no_frame(frame: int) -> Refused:
    return Refused(f"There is no frame {frame}.", "`stack` lists them, from 0.")


def no_branch(step: int) -> Refused:
    return Refused(f"Step {step} is not in flight.", "`branches` lists those that are.")


def still_running(*, can_decide: bool = False) -> Refused:
    hint = "Stop it with `pause`, and then `wait`. While all of it waits on calls, it cannot stop."
    if can_decide:
        hint += " To end a tool call that is stuck: `edit set-branch-result STEP VALUE`"
    return Refused("The program is running.", hint)
