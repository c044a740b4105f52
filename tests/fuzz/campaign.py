"""Feeding cases to a target, and telling its faults apart.

A target is a module in `targets/` with a context manager `prepared(folder)`, which yields its seed
cases and a function that checks one case. The check may return or raise an AgentdbError.
"""

import json
import signal
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from fuzz.mutation import Mutator

TARGETS = ("streams", "values", "importers", "references", "control")
PATIENCE = 5  # seconds of CPU, which a busy machine does not use up


class Hang(BaseException):
    """Not an Exception, or the code under test might catch it."""


def prepared(target, folder):
    return import_module(f"fuzz.targets.{target}").prepared(folder)


def past_faults(target):
    file = Path(__file__).with_name("faults") / f"{target}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


@contextmanager
def _impatient():
    def give_up(*_):
        raise Hang

    before = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


class Campaign:
    def __init__(self, seeds, check):
        from agentdb.core.errors import AgentdbError  # not before atheris watches imports

        self.seeds, self._check, self._refusal = seeds, check, AgentdbError
        self.mutator = Mutator(seeds)
        self.executions = 0
        # For each kind of fault, its message and the shortest case that shows it.
        self.faults = {}

    def execute(self, case):
        text = json.dumps(case)
        self.executions += 1
        try:
            with _impatient(), suppress(self._refusal):
                self._check(*json.loads(text))
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f for f in frames if "/agentdb/" in f.filename] or frames
            kind = f"{type(error).__name__} at {Path(ours[-1].filename).name}:{ours[-1].lineno}"
            if kind not in self.faults or len(text) < len(self.faults[kind][1]):
                self.faults[kind] = (ascii(str(error))[:300], text)

    def try_a_mutant(self, random):
        with suppress(RecursionError):  # too deep to be a case
            self.execute(self.mutator.mutate(random.choice(self.seeds), random))
