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

from agentdb.core.secret_labels import PLACEHOLDER, is_foreign
from agentdb.core.secret_names import asks_for_a_secret
from agentdb.runtime.hooks.housekeeping import accountable_scope
from agentdb.runtime.hooks.processes.finished import Values, take_step
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tools.tool_call import plain_call
from agentdb.source.project import hidden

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
        # Only for a secret, which is kept as `getpass` keeps one.
        scope = accountable_scope() if asks_for_a_secret(str(prompt)) else None

        def perform(values: Values) -> str:
            nonlocal unshown
            unshown = False
            with hidden:
                answer = original(values["prompt"])
            if scope:
                _learn(scope, answer)
            return answer

        with hidden:
            if sys._getframe(1).f_globals.get("__name__") == "click.termui" and _missed_click():
                return original(prompt)
            try:
                answer = str(take_step("input", "input", {"prompt": str(prompt)}, perform)[0])
                if scope and _must_ask_again(scope, answer):
                    with suppress(EOFError), scopes.within(scope._replace(in_transport=True)):
                        unshown = False
                        return str(_heard_again(scope, answer, original(prompt)))
                return answer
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
    tape = scope and recorder_of(scope).tape
    if not tape or tape.capture >= 3:
        return False
    return not any(step.kind == "input" for step in tape.recording.steps.values())


def _asking_scope() -> Scope | None:
    """The scope in which a prompt other than `input()` is a step. In older recordings none was."""
    scope = accountable_scope()
    return scope if scope and scope.run.looks_further else None


def _learn(scope: Scope, answer: Any) -> None:
    if isinstance(answer, str) and answer:
        redactor = recorder_of(scope).redactor
        redactor.learn_hidden(answer)
        if answer.strip() not in ("", answer):
            redactor.learn_hidden(answer.strip())


def _must_ask_again(scope: Scope, answer: Any) -> bool:
    """A fork goes on live, where a placeholder would not do for a key. A replay needs none."""
    is_fork = recorder_of(scope).prefix.inheritance is not None
    return is_fork and isinstance(answer, str) and bool(PLACEHOLDER.fullmatch(answer))


def _heard_again(scope: Scope, placeholder: str, answer: Any) -> Any:
    """The program gets this answer instead of the placeholder, which is then no longer missing."""
    redactor, label = recorder_of(scope).redactor, PLACEHOLDER.split(placeholder)[1]
    redactor.missing.discard(label)
    if is_foreign(label) and isinstance(answer, str) and answer:
        redactor.learn_as(label, answer)
    _learn(scope, answer)
    return answer


class _Prompt:
    """One prompt's step. A hidden answer, or a password, is stored as a placeholder."""

    def __init__(self, scope: Scope, text: str, is_hidden: bool) -> None:
        self._scope = scope
        self._off_the_record = scope._replace(in_transport=True)
        self._text = text
        self._is_hidden = is_hidden
        name = "getpass" if is_hidden else "input"
        self._call = plain_call(scope, "input", name, {"prompt": text})

    def answer(self, ask: Callable[[], Any]) -> Any:
        with hidden:
            answer = self._call.run(lambda _: self._heard(ask()))
            if _must_ask_again(self._scope, answer):
                with suppress(EOFError), scopes.within(self._off_the_record):
                    return _heard_again(self._scope, answer, ask())
            return self._shown(answer)

    async def answer_async(self, ask: Callable[[], Any]) -> Any:
        async def body(_: Values | None) -> Any:
            return self._heard(await ask())

        with hidden:
            answer = await self._call.run_async(body)
            if _must_ask_again(self._scope, answer):
                with suppress(EOFError), scopes.within(self._off_the_record):
                    return _heard_again(self._scope, answer, await ask())
            return self._shown(answer)

    def _heard(self, answer: Any) -> Any:
        if self._is_hidden or asks_for_a_secret(self._text):
            _learn(self._scope, answer)
        return answer

    def _shown(self, answer: Any) -> Any:
        """Print a prompt that was never put, so that a replay's output still shows it."""
        if self._call.replaced and not self._is_hidden and sys.stdout:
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
