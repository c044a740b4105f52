"""A person's answer to a prompt, as an `input` step.

click, typer and rich ask through `input()` and `getpass()`. prompt_toolkit, and questionary on top
of it, read the terminal by themselves, so their own functions are the steps.
"""

import builtins
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from agentdb.core.redaction import PLACEHOLDER
from agentdb.runtime import scope as scopes
from agentdb.runtime.capture.housekeeping import accountable_scope
from agentdb.runtime.capture.system import Values, take_step
from agentdb.runtime.importer import when_imported
from agentdb.runtime.project import hidden
from agentdb.runtime.scope import Scope

# Given an object that asks and the call's arguments: the prompt, and whether the answer is hidden.
Describe = Callable[..., tuple[str, bool]]


def install() -> None:
    _patch_input()
    when_imported("getpass", _patch_getpass)
    when_imported("prompt_toolkit.shortcuts.prompt", _patch_prompt_toolkit)
    when_imported("questionary.question", _patch_questionary)


def _patch_input() -> None:
    original = builtins.input

    @wraps(original)
    def ask(prompt: object = "", /) -> str:
        unshown = True

        def perform(values: Values) -> str:
            nonlocal unshown
            unshown = False
            with hidden:
                return original(values["prompt"])

        with hidden:
            if sys._getframe(1).f_globals.get("__name__") == "click.termui" and _missed_click():
                return original(prompt)
            try:
                return str(take_step("input", "input", {"prompt": str(prompt)}, perform)[0])
            finally:
                if unshown and sys.stdout:
                    print(prompt, end="", flush=True)

    builtins.input = ask
    # click keeps the `input` that it was imported with, and agentdb's own command imports click.
    for name in ("click.termui", "typer._click.termui"):
        module: Any = sys.modules.get(name)
        if getattr(module, "visible_prompt_func", None) is original:
            module.visible_prompt_func = ask


def _missed_click() -> bool:
    """Whether this replays a recording from when click's prompts were not always steps."""
    scope = scopes.current()
    tape = scope and scope.recorder.tape
    if not tape or tape.capture >= 3:
        return False
    return not any(step.kind == "input" for step in tape.recording.steps.values())


def _asking_scope() -> Scope | None:
    """The scope in which a prompt other than `input()` is a step. In older recordings none was."""
    scope = accountable_scope()
    tape = scope and scope.recorder.tape
    return None if tape and tape.capture < 3 else scope


class _Prompt:
    """One prompt's step. A hidden answer is stored as a placeholder."""

    def __init__(self, scope: Scope, text: str, is_hidden: bool) -> None:
        from agentdb.runtime.capture.frameworks.calls import FrameworkCall  # few programs need it

        self._recorder = scope.recorder
        self._off_the_record = scope._replace(in_transport=True)
        self._text = text
        self._is_hidden = is_hidden
        self._was_asked = False
        name = "getpass" if is_hidden else "input"
        self._call = FrameworkCall(name, {"prompt": text}, kind="input")

    def answer(self, ask: Callable[[], Any]) -> Any:
        def perform(_: Values) -> Any:
            self._was_asked = True
            with hidden:
                return self._heard(ask())

        with hidden:
            answer = self._call.run(perform)
            if self._must_ask_again(answer):
                with suppress(EOFError), scopes.within(self._off_the_record):
                    return self._heard(ask())
            return self._shown(answer)

    async def answer_async(self, ask: Callable[[], Any]) -> Any:
        async def perform(_: Values) -> Any:
            self._was_asked = True
            with hidden:
                return self._heard(await ask())

        with hidden:
            answer = await self._call.run_async(perform)
            if self._must_ask_again(answer):
                with suppress(EOFError), scopes.within(self._off_the_record):
                    return self._heard(await ask())
            return self._shown(answer)

    def _heard(self, answer: Any) -> Any:
        if self._is_hidden and isinstance(answer, str) and answer:
            self._recorder.redactor.learn_hidden(answer)
        return answer

    def _must_ask_again(self, answer: Any) -> bool:
        """A fork goes on live, where a placeholder would not do for a key. A replay needs none."""
        is_fork = self._recorder.inheritance is not None
        return is_fork and isinstance(answer, str) and bool(PLACEHOLDER.fullmatch(answer))

    def _shown(self, answer: Any) -> Any:
        if not (self._was_asked or self._is_hidden) and sys.stdout:
            print(self._text, flush=True)
        return answer


def _patch_getpass(module: Any) -> None:
    original = module.getpass

    @wraps(original)
    def getpass(prompt: str = "Password: ", *args: Any, **options: Any) -> Any:
        def ask() -> Any:
            with hidden:
                return original(prompt, *args, **options)

        with hidden:
            scope = _asking_scope()
            return _Prompt(scope, str(prompt), True).answer(ask) if scope else ask()

    module.getpass = getpass


def _patch_methods(cls: type, name: str, describe: Describe) -> None:
    """Make steps of a method that asks, and of its twin that ends in `_async`."""
    original, original_async = getattr(cls, name), getattr(cls, f"{name}_async")

    @wraps(original)
    def method(*args: Any, **options: Any) -> Any:
        with hidden:
            if (scope := _asking_scope()) is None:
                return original(*args, **options)
            prompt = _Prompt(scope, *describe(*args, **options))
            return prompt.answer(lambda: original(*args, **options))

    @wraps(original_async)
    async def method_async(*args: Any, **options: Any) -> Any:
        with hidden:
            if (scope := _asking_scope()) is None:
                return await original_async(*args, **options)
            prompt = _Prompt(scope, *describe(*args, **options))
            return await prompt.answer_async(lambda: original_async(*args, **options))

    setattr(cls, name, method)
    setattr(cls, f"{name}_async", method_async)


def _plain(formatted: Any) -> str:
    from_library = sys.modules["prompt_toolkit.formatted_text"]
    return str(from_library.fragment_list_to_text(from_library.to_formatted_text(formatted)))


def _patch_prompt_toolkit(module: Any) -> None:
    def describe(session: Any, message: Any = None, **options: Any) -> tuple[str, bool]:
        is_password = options.get("is_password")
        if is_password is None:
            is_password = session.is_password
        text = _plain(session.message if message is None else message)
        return text, bool(is_password() if callable(is_password) else is_password)

    _patch_methods(module.PromptSession, "prompt", describe)


def _patch_questionary(module: Any) -> None:
    def describe(question: Any, *_: Any, **__: Any) -> tuple[str, bool]:
        # A question keeps only its widgets. Their `PromptSession` has the text and the setting.
        for window in question.application.layout.find_all_windows():
            session = getattr(getattr(window, "get_line_prefix", None), "func", None)
            if session := getattr(session, "__self__", None):
                return _plain(session.message).strip(), session.is_password is True
        return "", False

    _patch_methods(module.Question, "unsafe_ask", describe)
