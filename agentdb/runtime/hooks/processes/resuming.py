"""Giving the new shell of a fork the state that the recorded one had."""

import os

from agentdb.core.shell_state import Lost
from agentdb.protocol.plan import Halt
from agentdb.runtime.run.recorder import Recorder
from agentdb.store.processes import History
from agentdb.workspace.resuming import SavedShell, refusal, saved_shell


def saved_shell_for(recorder: Recorder, history: History) -> SavedShell:
    """Return the state for the new shell that a fork is about to start, or stop the fork."""
    assert recorder.tape is not None
    until = recorder.tape.until or recorder.journal.latest
    try:
        saved = saved_shell(history, until, recorder.redactor, recorder.run.project.root)
        if saved.folder and not os.path.isdir(saved.folder):
            raise Lost(f"its folder {saved.folder} is gone")
    except Lost as why:
        start = history.first.start
        message, hint = refusal(history, why, recorder.tape.fork_at)
        recorder.journal.halt(Halt("effect", message, hint, until, start.file, start.line))
    return saved
