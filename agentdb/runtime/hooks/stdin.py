"""`sys.stdin`, with a stand-in that takes each read to `runtime/tape/piped.py`.

A program may read at any layer, such as `sys.stdin.buffer.raw`, so each layer gets a stand-in when
it is first asked for. Whether the input is a terminal is taped too, since programs branch on that.
"""

import io
import os
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self

from agentdb.runtime.hooks.housekeeping import accountable_scope
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.tape.piped import Read
from agentdb.source.project import hidden

_really_is_terminal = os.isatty


def install() -> None:
    # A stream that a test runner or a notebook has put there is not the program's input.
    if sys.stdin is not None and sys.stdin is sys.__stdin__:
        stand_in: Any = _Text(sys.stdin)
        sys.stdin = sys.__stdin__ = stand_in  # type: ignore[misc]
        _patch_isatty()
        when_imported("termios", _patch_termios)


def _is_terminal(ask: Callable[[], bool]) -> bool:
    scope = accountable_scope()
    return recorder_of(scope).ambient.stdin.is_terminal(scope, ask()) if scope else ask()


def _patch_isatty() -> None:
    original = _really_is_terminal

    @wraps(original)
    def isatty(descriptor: int, /) -> bool:
        with hidden:
            return _is_terminal(lambda: original(0)) if descriptor == 0 else original(descriptor)

    os.isatty = isatty


def _patch_termios(module: Any) -> None:
    """A program that is told that its input is a terminal may go on to set that terminal's modes.

    If only the recording had one, those calls go to a terminal that nobody uses.
    """
    for name in ("tcgetattr", "tcsetattr", "tcflush", "tcdrain"):
        redirected = _on_a_terminal(getattr(module, name))
        setattr(module, name, redirected)
        if tty := sys.modules.get("tty"):  # it has copies of the names
            setattr(tty, name, redirected)


def _on_a_terminal(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def function(file: Any, /, *args: Any) -> Any:
        with hidden:
            is_input = file is sys.__stdin__ or (type(file) is int and file == 0)
            if is_input and not _really_is_terminal(0) and os.isatty(0):
                file = _spare_terminal()
            return original(file, *args)

    return function


@cache
def _spare_terminal() -> int:
    return os.openpty()[1]  # its other end stays open too


class _Stream:
    """Stands in for one layer of the stream. The real one stays, as it may hold unread data."""

    _real: Any
    _encoding: str
    _is_text = False

    def __init__(self, real: Any, encoding: str) -> None:
        vars(self).update(_real=real, _encoding=encoding)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)  # for isinstance()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        if name in ("buffer", "raw"):
            found = vars(self)[name] = _layer(found, self._encoding)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):  # a program may replace a method, as `mock.patch` does
            vars(self)[name] = value
        else:
            setattr(self._real, name, value)

    def __repr__(self) -> str:
        return repr(self._real)

    def __enter__(self) -> Self:
        self._real.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._real.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with hidden:
            if line := self.readline():
                return line
        raise StopIteration

    def detach(self) -> "_Bytes":
        return _layer(self._real.detach(), self._encoding)

    def isatty(self) -> bool:
        with hidden:
            return _is_terminal(self._real.isatty)

    def read(self, size: int | None = -1, /) -> Any:
        with hidden:
            return self._read("read", size)

    def readline(self, size: int | None = -1, /) -> Any:
        with hidden:
            return self._read("readline", size)

    def readlines(self, hint: int | None = -1, /) -> list[Any]:
        lines, total = [], 0
        with hidden:
            for line in self:
                lines.append(line)
                total += len(line)
                if hint and 0 < hint < total:
                    break
        return lines

    def _read(self, method: str, size: int | None) -> Any:
        real = self._real
        limit = -1 if size is None else size
        scope = accountable_scope()
        if scope is None or real.closed or limit == 0:
            return getattr(real, method)(limit)
        encoding = real.encoding if self._is_text else self._encoding
        takes_any = method == "read1" or (
            method == "read" and limit > 0 and isinstance(real, io.RawIOBase)
        )
        read = Read(real, method, limit, self._is_text, encoding, takes_any)
        return recorder_of(scope).ambient.stdin.read(scope, read)


class _Text(_Stream):
    _is_text = True

    def __init__(self, real: Any) -> None:
        super().__init__(real, real.encoding)


class _Bytes(_Stream):
    def readall(self) -> Any:
        with hidden:
            return self.read()

    def read1(self, size: int | None = -1, /) -> Any:
        with hidden:
            return self._read("read1" if hasattr(self._real, "read1") else "read", size)

    def readinto(self, target: Any, /) -> int | None:
        with hidden:
            return _fill(target, self.read)

    def readinto1(self, target: Any, /) -> int | None:
        with hidden:
            return _fill(target, self.read1)


class _Buffered(_Bytes):
    def peek(self, size: int = 0, /) -> Any:
        with hidden:
            if scope := accountable_scope():
                read = Read(self._real, "peek", io.DEFAULT_BUFFER_SIZE, False, self._encoding, True)
                if (taped := recorder_of(scope).ambient.stdin.peek(read)) is not None:
                    return taped
            return self._real.peek(size)


def _layer(real: Any, encoding: str) -> _Bytes:
    return (_Buffered if hasattr(real, "peek") else _Bytes)(real, encoding)


def _fill(target: Any, read: Callable[[int], bytes | None]) -> int | None:
    view = memoryview(target).cast("B")
    data = read(len(view))
    if data is None:  # the stream does not block, and has nothing yet
        return None
    view[: len(data)] = data
    return len(data)
