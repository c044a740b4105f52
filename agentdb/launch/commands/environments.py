"""Telling whether an interpreter is of agentdb's environment."""

import json
import os
import subprocess
import sys
from typing import Final, NamedTuple

from agentdb.core.errors import BadInput

_DESCRIBE: Final = """
import importlib.util, json, sys, sysconfig
has = lambda name: importlib.util.find_spec(name) is not None
sys.path[:] = [entry for entry in sys.path if entry]
paths = sysconfig.get_paths()
facts = [sys.executable, sys.prefix, paths["scripts"], paths["purelib"], sys.version_info[:2]]
print(json.dumps(facts + [has("pip"), has("agentdb")]))
"""
_ANSWER_SECONDS: Final = 30


class Environment(NamedTuple):
    python: str
    prefix: str
    commands: str
    packages: str
    version: list[int]
    has_pip: bool
    has_agentdb: bool

    @property
    def is_ours(self) -> bool:
        """Whether we import its packages, as we also do from a layer that `uv run --with` adds."""
        ours = map(os.path.realpath, sys.path)
        return self.prefix == sys.prefix or os.path.realpath(self.packages) in ours


def is_our_python(python: str) -> bool:
    """The quick test. Every virtual environment links to the same binary, so the folder counts."""
    try:
        is_beside = os.path.samefile(os.path.dirname(python), os.path.dirname(sys.executable))
        return is_beside and os.path.samefile(python, sys.executable)
    except OSError:
        return False


def environment_of(python: str) -> Environment:
    """Ask an interpreter where it lives. This also sees through the shims of pyenv and its like."""
    try:
        done = subprocess.run(
            [python, "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadInput(f"Cannot start {python}: {error}") from None
    try:
        return Environment(*json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise BadInput(f"{python} does not work as a Python 3.", done.stderr.strip()) from None


def is_in_virtual_environment(command: str) -> bool:
    return os.path.isfile(os.path.join(os.path.dirname(os.path.dirname(command)), "pyvenv.cfg"))
