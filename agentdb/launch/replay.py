"""Executing a run again, with every step served from its recording."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import IO, Any

from agentdb.core.output import OutputDifference
from agentdb.launch.divergence import with_changed_files
from agentdb.launch.other_output import judge_output
from agentdb.launch.preflight import Preflight
from agentdb.launch.process import execute
from agentdb.launch.request import Options
from agentdb.protocol.plan import Halt, Plan, Verdict
from agentdb.store.recording import Recording
from agentdb.store.runs import Run


@dataclass(frozen=True)
class Replay:
    run: Run
    served: int
    exit_code: int | None
    # Why it did not reproduce the run.
    divergence: Halt | None
    warnings: list[str]
    # The exception that the program ended with this time.
    error: str | None = None
    # The first line that it printed otherwise.
    output: OutputDifference | None = None
    # Those of the warnings that are about its output, and that its process has not said itself.
    remarks: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return self.divergence is None

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.run.run_id,
            "ok": self.ok,
            "steps": self.run.steps,
            "served": self.served,
            "exit_code": self.exit_code,
            "error": self.error,
            "divergence": self.divergence and asdict(self.divergence),
            "output": self.output and {"recorded": self.output.recorded, "now": self.output.now},
            "warnings": self.warnings,
        }


def replay(recording: Recording, options: Options, stdout: IO[bytes] | int | None = None) -> Replay:
    """Raises Refused if that would repeat an effect."""
    plan = Preflight(recording, "replay", options).checked()
    return judge(recording, plan, execute(plan, stdout))


def judge(recording: Recording, plan: Plan, verdict: Verdict) -> Replay:
    run = recording.run
    stop, output, remarks = verdict.stop or _other_outcome(run, verdict), None, list[str]()
    if stop is None and verdict.output:
        output, stop, remarks = judge_output(recording, plan, verdict.output)
    stop = with_changed_files(stop, recording, plan)
    warnings = [*verdict.warnings, *remarks]
    served, exit_code, error = verdict.served, verdict.exit_code, verdict.error
    return Replay(run, served, exit_code, stop, warnings, error, output, remarks)


def describe_outcome(exit_code: int | None, error: str | None) -> str:
    code = "no error" if exit_code is None else f"exit {exit_code}"
    return code if error is None else error if exit_code is None else f"{code} ({error})"


def _other_outcome(run: Run, verdict: Verdict) -> Halt | None:
    # An error's text may hold an address or a time, so only its class is compared.
    then, now = ((error or "").partition(":")[0] for error in (run.error, verdict.error))
    unknown = (
        run.status in ("crashed", "incomplete", "running", "suspended") or (run.exit_code or 0) < 0
    )
    if not verdict.died and (
        unknown or (then == now and run.exit_code in (None, verdict.exit_code))
    ):
        return None
    recorded = describe_outcome(run.exit_code, run.error)
    new = describe_outcome(verdict.exit_code, verdict.error)
    message = f"Diverged at the end.\n  recorded: {recorded}\n  now:      {new}"
    return Halt("outcome", message, recorded=recorded, new=new)
