"""A step of a `Popen` that is being performed, or whose outcome an edit gives."""

from agentdb.core.events import Event
from agentdb.core.rebuild import rebuild
from agentdb.core.records.base import Record
from agentdb.core.records.steps import StepStarted
from agentdb.runtime.hooks.processes.command import Values
from agentdb.runtime.journal.call import Call, Opening
from agentdb.runtime.run.boundary import Crossing
from agentdb.runtime.run.recorder import Recorder
from agentdb.store.processes import Happening, Part, Transcript


class ProcessCall(Call):
    def __init__(self, recorder: Recorder, name: str, values: Values, editable: list[str]) -> None:
        """`editable` names the values that `--args` may change."""
        self._values = values
        self._editable = editable
        self._recorder = recorder
        self.changes: Values = {}
        super().__init__("process", name, recorder.redactor.dump(values))

    def start_events(self, crossing: Opening, start: StepStarted) -> list[Record | Event]:
        edit, recorder = crossing.edit, self._recorder
        if edit is None or edit.op != "set-args":
            return []
        self.changes = rebuild(edit.detail["args"], recorder.redactor.restore)
        for name in self.changes:
            if name not in self._editable:
                choices = " or ".join(self._editable)
                recorder.editor.reject(edit, f"this step of {self.name} takes only {choices}")
        start.value = recorder.redactor.dump({**self._values, **self.changes})
        return [self.asked(start)]


class Exchange:
    def __init__(self, crossing: Crossing, streams: list[str]) -> None:
        self.crossing = crossing
        self.transcript = Transcript(streams)
        self.is_answered = False  # whether there has been output since the last write

    def owes_a_write(self) -> bool | None:
        """For a recorded step that runs again, whether it had another write. Otherwise None."""
        recorded = self.crossing.recorded
        if recorded is None or recorded.end is None:
            return None
        writes = sum(each[0] == "write" for each in Part(recorded.end).happened)
        return len(self.transcript.writes) < writes

    def add(self, happening: Happening, data: bytes = b"") -> None:
        self.transcript.add(happening, data)
        if data:
            self.is_answered = happening[0] != "write"

    def end(self, *, busy: bool = False) -> None:
        crossing = self.crossing
        end = crossing.ending(crossing.recorder.redactor.dump(self.transcript.value()))
        end.happened, end.is_busy = self.transcript.happened, busy
        crossing.end(end)


def edited_result(crossing: Crossing, stays_running: bool) -> Values:
    """Return the result that an edit gives, which may be just the output."""
    assert crossing.edit is not None
    recorder = crossing.recorder
    given = rebuild(crossing.edit.detail["value"], recorder.redactor.restore)
    if not isinstance(given, dict):
        given = {"stdout": str(given)}
    result = {"returncode": None if stays_running else 0, **given}
    if not isinstance(result["returncode"], int | None):
        recorder.editor.reject(crossing.edit, "its returncode must be a whole number")
    return result
