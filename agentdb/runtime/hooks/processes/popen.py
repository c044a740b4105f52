"""The hooks that make a `Popen` a `Child`, and with it `os.popen` and asyncio's subprocesses.

The program keeps its own `Popen` object and real pipes, so it may read them in any way. Only
starting, waiting, signalling and writing are hooked. To follow one process, read on in
`child.py`.
"""

from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

from agentdb.runtime.hooks.processes import ids as process_ids
from agentdb.runtime.hooks.processes import waiting as process_waiting
from agentdb.runtime.hooks.processes.command import scope_for_popen
from agentdb.source.project import hidden

if TYPE_CHECKING:
    from agentdb.runtime.hooks.processes.child import Child

# How long `communicate` gets to collect what is in the pipes, when its time-out is served.
_COLLECTING_SECONDS = 0.03


def _child_of(process: Any) -> "Child | None":
    return getattr(process, "_agentdb_child", None)


def patch(module: Any) -> None:
    """`module` is `subprocess`."""
    process_ids.install()
    _patch_start(module.Popen)
    _patch_polling(module.Popen)
    _patch_wait(module)
    _patch_communicate(module)


def _patch_start(cls: Any) -> None:
    original = cls._execute_child

    @wraps(original)
    def execute_child(self: Any, *args: Any) -> None:
        with hidden:
            scope = scope_for_popen()
            if scope is None:
                return original(self, *args)  # type: ignore[no-any-return]
            # Many programs import subprocess and never start a process.
            from agentdb.runtime.hooks.processes.child import Child
            from agentdb.runtime.hooks.processes.launch import Launch

            launch = Launch(self, original, args)
            if not launch.can_be_followed():
                return original(self, *args)  # type: ignore[no-any-return]
            child = Child(scope, launch)
            self.pid, self._child_created, self._agentdb_child = child.pid, True, child

    cls._execute_child = execute_child


def _patch_polling(cls: Any) -> None:
    original_poll, original_internal_poll = cls.poll, cls._internal_poll

    @wraps(original_poll)
    def poll(self: Any) -> Any:
        with hidden:
            child = _child_of(self)
            if child and self.returncode is None and not process_waiting.poll(child):
                return None
            return original_poll(self)

    @wraps(original_internal_poll)
    def internal_poll(self: Any, *args: Any, **options: Any) -> Any:
        # `__del__` calls this, perhaps when the module's globals are gone.
        child = getattr(self, "_agentdb_child", None)
        if child is None:
            return original_internal_poll(self, *args, **options)
        if self.returncode is None:
            self.returncode = child.reap()
        return self.returncode

    cls.poll, cls._internal_poll = poll, internal_poll


def _patch_wait(module: Any) -> None:
    original = module.Popen._wait

    @wraps(original)
    def wait(self: Any, timeout: float | None) -> Any:
        with hidden:
            child = _child_of(self)
            if child is None or self.returncode is not None:
                return original(self, timeout)
            if not process_waiting.wait(child, timeout):
                raise module.TimeoutExpired(self.args, timeout)
            return self._internal_poll()

    module.Popen._wait = wait


def _patch_communicate(module: Any) -> None:
    original = module.Popen.communicate

    def collect(self: Any, child: "Child", timeout: float | None) -> Any:
        """Read both pipes to their end, or to where the time ran out."""
        with hidden:
            seconds = process_waiting.time_left(child, timeout, for_output=True)
            while True:
                is_all_in_pipes = child.ends.is_flushed()
                try:
                    return original(self, None, _COLLECTING_SECONDS if seconds == 0 else seconds)
                except module.TimeoutExpired as expired:
                    if seconds != 0 or is_all_in_pipes:
                        expired.timeout = timeout
                        process_waiting.note_time_out(child)
                        raise

    @wraps(original)
    def communicate(self: Any, input: Any = None, timeout: float | None = None) -> Any:
        with hidden:
            child, stdin = _child_of(self), self.stdin
            if child is None or (input and self._communication_started):
                return original(self, input, timeout)
            child.is_communicating = True
            try:
                # The input is given in one piece, so that it is redacted and matched as a whole.
                if stdin and not stdin.closed:
                    with suppress(BrokenPipeError):
                        if input:
                            stdin.write(input)
                    with suppress(BrokenPipeError):
                        stdin.close()
                self.stdin = None
                return collect(self, child, timeout)
            finally:
                self.stdin, child.is_communicating = stdin, False

    module.Popen.communicate = communicate
