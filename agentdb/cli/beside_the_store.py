"""`scan` and `redact` for what lies beside a store: its text files, and the inbox of `serve`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from agentdb.archive.secrets import beside
from agentdb.archive.secrets.finder import Finder, Finding
from agentdb.server.inbox import Inbox, inbox_path


def scan_beside(store: Path, finder: Finder, run_id: str | None = None) -> list[Finding]:
    """Of all of it, or only of one run's chat."""
    paths = beside.text_files(store, run_id)
    findings = [found for path in paths for found in beside.scan_text(path, finder)]
    if run_id is None and inbox_path(store).exists():

        def look(span: Any) -> Any:
            findings.extend(finder.findings(span, finder.tree(span), file=str(inbox_path(store))))
            return span

        with closing(Inbox(store)) as inbox:
            inbox.rewrite(look)
    return list(dict.fromkeys(findings))


def redact_beside(store: Path, finder: Finder, findings: list[Finding]) -> None:
    for path in map(Path, dict.fromkeys(str(found.file) for found in findings)):
        if path == inbox_path(store):
            with closing(Inbox(store)) as inbox:
                inbox.rewrite(finder.tree)
        else:
            beside.overwrite_secrets(path, finder)
