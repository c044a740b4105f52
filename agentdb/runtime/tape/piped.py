"""What the program read from standard input, which is taped without being a step.

The tape holds the stream, not the calls: all that was read between two steps is one *piece*, and
today's code may read it in other portions. `input()` reads inside its own step, and is not here.
"""

import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from agentdb.core.events import Event
from agentdb.core.rebuild import rebuild
from agentdb.core.records.repeating import StdinRead
from agentdb.core.redaction import PLACEHOLDER
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.scope.waiting import drive
from agentdb.runtime.tape.prefix import Prefix
from agentdb.system.remarks import say

MOST_KEPT: Final = 64 * 2**20  # characters or bytes, in one run


class Read(NamedTuple):
    """One call that reads. Its method is `read`, `readline`, `read1` or `peek`."""

    stream: Any
    method: str
    limit: int  # negative for none
    is_text: bool
    encoding: str
    takes_any: bool  # it returns whatever has arrived, though that is less than the limit

    @property
    def nothing(self) -> Any:
        return "" if self.is_text else b""

    def is_met_by(self, data: Any) -> bool:
        """Whether the call returns once it has this much, without waiting for the stream's end."""
        if len(data) == self.limit or (self.takes_any and data):
            return True
        return self.method == "readline" and data[-1:] in ("\n", b"\n")


@dataclass
class _Piece:
    after: int  # the latest step that had started
    inside: int | None  # the step whose body read it
    is_terminal: bool
    parts: list[Any] = field(default_factory=list)
    is_end: bool = False  # the stream ended after it
    is_cut: bool = False  # more was read than is kept


class Piped:
    def __init__(self, journal: Journal, prefix: Prefix, taped: list[StdinRead]) -> None:
        """`taped` are the pieces of the recording that is being replayed, if any."""
        self._journal = journal
        self._prefix = prefix
        self._taped = deque(sorted(taped, key=lambda piece: piece.latest_step))
        self._was_terminal: bool | None = taped[0].is_terminal if taped else None
        # The taped piece that is being served, its data and how much of that is gone.
        self._serving: StdinRead | None = None
        self._data: Any = ""
        self._offset = 0
        self._has_ended = False
        self._has_passed_cut = False
        self._serving_lock = threading.RLock()
        self._unwritten: list[_Piece] = []
        self._has_noted = False
        self._kept = 0

    def is_terminal(self, scope: Scope, live: bool) -> bool:
        """Answer `isatty()` as it was answered, so that the program takes the same branch."""
        answer = self._seems_terminal(live)
        if not self._has_noted:
            self._note(scope, None, answer, is_end=False)
        return answer

    def _seems_terminal(self, live: bool) -> bool:
        if self._was_terminal is None or (self._was_terminal and not self._prefix.is_serving):
            return live
        return self._was_terminal

    def read(self, scope: Scope, read: Read) -> Any:
        data, is_end = (
            self._serve(read) if self._was_terminal is not None else (read.nothing, False)
        )
        if not (is_end or read.is_met_by(data)):
            rest = read.limit - len(data) if read.limit > 0 else -1
            live = getattr(read.stream, read.method)(rest)
            if live is None:  # the stream does not block, and has nothing yet
                return data or None
            data += live
            is_end = not live or (read.method == "read" and rest < 0)
        self._note(scope, data, self._seems_terminal(read.stream.isatty()), is_end=is_end)
        return data

    def peek(self, read: Read) -> bytes | None:
        """Return some of the bytes that the tape has next, or None if the real stream is next."""
        with self._serving_lock:
            while self._offset == len(self._data):
                if self._serving and self._serving.is_end:
                    return b""
                if not self._load_next():
                    return b"" if self._has_ended else None
            data: bytes = self._take(read, 0)
            self._offset -= len(data)
            return data

    # Serving

    def _serve(self, read: Read) -> tuple[Any, bool]:
        """Return what the tape has for a call, and whether the stream ends there."""
        data = read.nothing
        with self._serving_lock:
            while not read.is_met_by(data):
                if self._offset < len(self._data):
                    data += self._take(read, len(data))
                elif self._serving and self._serving.is_end:
                    # A pipe stays at its end. At a terminal, more can be typed after Ctrl-D.
                    self._has_ended, self._serving = not self._was_terminal, None
                    return data, True
                elif not self._load_next():
                    return data, self._has_ended
        return data, False

    def _take(self, read: Read, had: int) -> Any:
        if isinstance(self._data, str) != read.is_text:
            rest = self._data[self._offset :]
            convert = rest.decode if read.is_text else rest.encode
            self._data, self._offset = convert(read.encoding, "surrogateescape"), 0
        start, end = self._offset, len(self._data)
        if read.limit > 0:
            end = min(end, start + read.limit - had)
        if read.method == "readline":
            end = self._data.find("\n" if read.is_text else b"\n", start, end) + 1 or end
        self._offset = end
        return self._data[start:end]

    def _load_next(self) -> bool:
        journal, tape = self._journal, self._prefix.tape
        while tape and self._taped:
            piece = self._taped.popleft()
            inside, after = piece.inside, piece.latest_step
            if inside is not None and inside not in tape.entered and tape.precedes_cut(inside):
                continue  # the step that read it is served
            if not tape.precedes_cut(after) and not self._goes_on_with_tape():
                break
            if piece.is_cut:
                journal.warn("The rest of the run's standard input was not kept. It is read anew.")
                break
            self._await_step(after)
            text = tape.recording.store.text(piece.to_event()) or ""
            if PLACEHOLDER.search(journal.redactor.restore(text)):
                journal.warn(
                    "The run's standard input held a secret, which was not stored. "
                    "The program gets a placeholder instead."
                )
            value = tape.recording.store.value(piece.to_event())
            self._data = rebuild(value, journal.redactor.restore) or ""
            self._serving, self._offset = piece, 0
            return True
        self._taped.clear()
        return False

    def _goes_on_with_tape(self) -> bool:
        """Past its position, a fork still gets what was piped to the run, unless it has its own."""
        if self._has_passed_cut:
            return True
        self._has_passed_cut = True
        if self._was_terminal or _has_input_waiting():
            self._has_ended = False
            return False
        say("From here on too, standard input is what was piped to the run.")
        return True

    def _await_step(self, number: int) -> None:
        """Hold back a thread that listens for input until the run has come as far as it had."""
        tape = self._prefix.tape
        if tape and threading.current_thread() is not threading.main_thread():

            def is_due() -> bool:
                return not self._prefix.is_serving or next(iter(tape.unasked), number + 1) > number

            drive(tape.schedule.waiters.until(is_due, tape.schedule.patience, False))

    # Recording

    def _note(self, scope: Scope, data: Any, is_terminal: bool, *, is_end: bool) -> None:
        journal = self._journal
        if journal.store is None or self._kept > MOST_KEPT:
            return
        with journal.lock:
            self._has_noted = True
            self._kept += len(data or "")
            piece = self._unwritten[-1] if self._unwritten else None
            is_cut = self._kept > MOST_KEPT
            if piece is None or is_cut or not self._continues(piece, scope, data):
                piece = _Piece(journal.latest, scope.step, is_terminal, is_cut=is_cut)
                self._unwritten.append(piece)
            if data and not is_cut:
                piece.parts.append(data)
            piece.is_end = is_end and not is_cut
        if is_cut:
            journal.warn(f"Standard input is kept up to {MOST_KEPT // 2**20} MiB. The rest is not.")

    def _continues(self, piece: _Piece, scope: Scope, data: Any) -> bool:
        is_same_place = (piece.after, piece.inside) == (self._journal.latest, scope.step)
        is_same_type = not (piece.parts and data) or type(piece.parts[0]) is type(data)
        return is_same_place and is_same_type and not piece.is_end

    def flush(self) -> list[Event]:
        """The events for what was read since the last step. Call with the journal's lock."""
        if not self._unwritten:
            return []
        pieces, self._unwritten = self._unwritten, []
        return [self._event(piece) for piece in pieces]

    def _event(self, piece: _Piece) -> Event:
        whole = piece.parts[0][:0].join(piece.parts) if piece.parts else ""
        record = StdinRead(is_terminal=piece.is_terminal, is_end=piece.is_end, is_cut=piece.is_cut)
        record.latest_step, record.inside = piece.after, piece.inside
        record.value = self._journal.redactor.dump(whole)
        return record.to_event()


def _has_input_waiting() -> bool:
    """Whether a pipe or a file with something in it is this process's standard input."""
    if sys.platform == "win32":
        return False
    import fcntl
    import termios

    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:  # as for /dev/null
        return False
