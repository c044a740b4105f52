"""A call's claim to be the one that a model asked for.

A claim may be wrong. A function that fails may be tried again, and one that was only guessed to be
the tool may be a check or a wrapper that leads to the real one. So a request goes back on offer
unless its call was certain and succeeded.
"""

from typing import Any, NamedTuple

from agentdb.core.edits import Edit
from agentdb.core.remedies import Tool
from agentdb.core.wording import word
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.tape.editor import Editor
from agentdb.runtime.tools.binding import Binding
from agentdb.runtime.tools.requests import Pending, ToolRequests
from agentdb.runtime.tools.signature import Signature


class Claim(NamedTuple):
    request: Pending
    binding: Binding
    signature: Signature  # of the function that makes the claim

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return what to store as the step's input, given the function's parameters."""
        if self.binding.args is not None:
            return self.binding.args
        if self.binding.fits:
            return self.request.args
        return self.signature.supplied(values)

    def doubt_earlier_guess(self, journal: Journal, editor: Editor) -> None:
        """Warn if another function was already taken for this same call."""
        if self.request.guess is None:
            return
        earlier, edit = self.request.guess
        if earlier == self.signature.name:
            return
        doubt = (
            f"both {earlier}() and {self.signature.name}() were taken for the tool "
            f"{self.request.name}. Name the real one with {word(Tool('MODULE:FUNC'))}"
        )
        if edit:  # it was meant for the call that is about to be made for real
            editor.reject(edit, doubt)
        journal.warn(f"One call is listed twice: {doubt}.")

    def settle(self, requests: ToolRequests, edit: Edit | None, *, has_answered: bool) -> None:
        """Put the request back on offer, if the real call may be still to come.

        `has_answered` is false if the call raised, or handed on work that is yet to be done.
        """
        request, is_guess = self.request, self.binding.guessed
        if request.text is not None:  # a mention stays on offer anyway
            return
        requests.memory.missed.discard(request.name)
        if is_guess and not self.signature.is_diverted:
            requests.memory.guessed.add(request.name)
        if is_guess and has_answered:
            request.guess = (self.signature.name, edit)
        if is_guess or not has_answered:
            requests.put_back(request)
