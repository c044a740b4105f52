"""Ending a tool's body early, because a person at the debugger has given its result."""

from typing import Any

from agentdb.core.edits import Edit


class Decision:
    """The result that was given. The body is told once, by an exception that unwinds it.

    A task is told at once, by being cancelled. A thread is told at its next statement.
    """

    def __init__(self, edit: Edit, value: Any) -> None:
        self.edit = edit
        self.value = value
        self._is_told = False
        self._cancelled_task: Any = None

    def cancel(self, task: Any) -> None:
        """Tell a task. Call this on the task's own loop."""
        if not self._is_told:
            self._is_told = True
            self._cancelled_task = task
            task.cancel()

    def interrupt(self, error: BaseException) -> None:
        """Tell the current thread, by raising `error`."""
        if not self._is_told:
            self._is_told = True
            raise error

    def let_task_go_on(self) -> None:
        """Withdraw the cancellation, which was meant for the body and not for its caller."""
        if self._cancelled_task:
            self._cancelled_task.uncancel()
