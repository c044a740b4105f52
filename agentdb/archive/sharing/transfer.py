"""A whole transfer: choosing the runs, scanning them, and copying each in turn."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from agentdb.archive.secrets.finder import Finder, Finding
from agentdb.archive.secrets.stored import scan_runs
from agentdb.archive.sharing.address import parse
from agentdb.archive.sharing.choosing import choose
from agentdb.archive.sharing.copying import Copier, differing
from agentdb.archive.sharing.side import Side, Unfit, of_server, of_store
from agentdb.config import load_config
from agentdb.core.errors import BadInput, Refused, StoreError
from agentdb.core.text import count
from agentdb.core.wording import command
from agentdb.store.store import Store

RUNNING: Final = "it is still running"

# Given what is being done, to how many runs so far, and of how many.
Progress = Callable[[str, int, int], None]


@dataclass
class Transfer:
    """What a push or a pull did. The counts are of what it sent."""

    remote: str  # with no password
    # Each run that the receiver is now up to date with, and whether it is new, grown or unchanged.
    runs: dict[str, str] = field(default_factory=dict)
    # With the reasons. What is skipped has yet to end; what has failed needs a person.
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    events: int = 0
    contents: int = 0
    bytes: int = 0
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        runs = [{"run_id": run_id, "change": change} for run_id, change in self.runs.items()]
        return {**vars(self), "runs": runs}


class SecretsFound(Refused):
    def __init__(self, findings: list[Finding]) -> None:
        secrets = count(len({finding.secret for finding in findings}), "secret")
        super().__init__(
            f"Nothing was pushed: found {secrets} in the runs to send.",
            f"Run `{command('redact')}`, with the same options for finding secrets, and push "
            "again. Or choose other runs. To send them as they are, add --allow-secrets.",
        )
        self.findings = findings


def _quiet(doing: str, done: int, total: int) -> None:
    pass


def push(
    store: Store,
    url: str | os.PathLike[str],
    runs: Sequence[str] = (),
    where: str | None = None,
    *,
    allow_secrets: bool = False,
    finder: Finder | None = None,
    progress: Progress = _quiet,
) -> Transfer:
    _check_references(runs)
    with of_store(store, read_only=True) as local:
        chosen = choose(local, runs, where)
        with _remote(url, store, read_only=False) as remote:
            transfer, due = _plan(local, remote, remote.name, *chosen)
            if due and not allow_secrets:
                finder = finder or Finder(os.environ, load_config().secrets)
                survey = scan_runs(store, finder, due, lambda n: progress("Scanning", n, len(due)))
                if survey.findings:
                    raise SecretsFound(survey.findings)
            return _send(Copier(local, remote, wary=False), due, transfer, "Pushing", progress)


def pull(
    store: Store,
    url: str | os.PathLike[str],
    runs: Sequence[str] = (),
    where: str | None = None,
    *,
    progress: Progress = _quiet,
) -> Transfer:
    _check_references(runs)
    with _remote(url, store, read_only=True) as remote, of_store(store) as local:
        transfer, due = _plan(remote, local, remote.name, *choose(remote, runs, where))
        return _send(Copier(remote, local, wary=True), due, transfer, "Pulling", progress)


def _check_references(runs: Sequence[str]) -> None:
    if any("://" in reference for reference in runs):  # an unknown run's name would be printed
        raise BadInput("There is a URL among the runs.", "Give one URL first, and then the runs.")


@contextmanager
def _remote(url: str | os.PathLike[str], local: Store, *, read_only: bool) -> Iterator[Side]:
    place = parse(url if isinstance(url, str) else os.path.abspath(url))
    with ExitStack() as stack:
        if not isinstance(place, Path):
            yield stack.enter_context(of_server(place, read_only=read_only))
            return
        if os.path.exists(place) and place.samefile(local.path):
            raise BadInput(f"{place} is this store itself.", "Name another as the remote.")
        try:
            # Not `Store.open`: from here, a run that is going on another machine looks crashed.
            opened = Store(place, read_only=True) if read_only else Store.for_one_change(place)
            side = stack.enter_context(of_store(stack.enter_context(opened), read_only=read_only))
        except StoreError as error:
            hint = error.hint
            if "--db" in (hint or ""):
                hint = "Check the remote's path and permissions."
            raise StoreError(error.message, hint) from None
        yield side


def _plan(
    source: Side, target: Side, remote: str, chosen: dict[str, bool], slip: str
) -> tuple[Transfer, list[str]]:
    """The result so far, and the runs that have something to send."""
    transfer, due = Transfer(remote, warnings=[slip] if slip else []), []
    transfer.runs = {run_id: "unchanged" for run_id, ended in chosen.items() if ended}
    transfer.skipped = {run_id: RUNNING for run_id, ended in chosen.items() if not ended}
    for run_id, obstacle in differing(source, target, list(transfer.runs)):
        if obstacle:
            del transfer.runs[run_id]
            transfer.failed[run_id] = obstacle
        else:
            due.append(run_id)
    return transfer, due


def _send(
    copier: Copier, due: list[str], transfer: Transfer, doing: str, progress: Progress
) -> Transfer:
    for done, run_id in enumerate(due):
        progress(doing, done, len(due))
        try:
            sent = copier.copy(run_id)
        except Unfit as why:
            del transfer.runs[run_id]
            transfer.failed[run_id] = str(why)
            continue
        transfer.runs[run_id] = sent.change
        transfer.events += sent.events
        transfer.contents += sent.contents
        transfer.bytes += sent.bytes
    return transfer
