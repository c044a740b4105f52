"""A person's answer to `input()`, as a step."""

import builtins
import sys
from functools import wraps

from agentdb.runtime.capture.system import Values, take_step
from agentdb.runtime.project import hidden


def install() -> None:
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
            try:
                return str(take_step("input", "input", {"prompt": str(prompt)}, perform)[0])
            finally:
                if unshown and sys.stdout:
                    print(prompt, end="", flush=True)

    builtins.input = ask
