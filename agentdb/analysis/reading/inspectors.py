"""Views of a step that other packages add, through the entry point group `agentdb.inspectors`.

An inspector is a function. It gets a step as `show --json` lists it, and returns None for a step
that is not its own, or else a dict with a `title` and either `text`, `rows` (dicts) or both.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from typing import Any, Final

from agentdb.analysis.reading.overview import step_with_values
from agentdb.core.text import shorten
from agentdb.core.values import JsonObject
from agentdb.store.recording import Recording, Step

GROUP: Final = "agentdb.inspectors"


class Inspectors:
    """Those installed, loaded on first use. One that fails is skipped, and reported only once."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._reported: set[str] = set()

    def views(self, recording: Recording, step: Step) -> list[JsonObject]:
        views = []
        for name, inspect in self._loaded:
            given = step_with_values(recording, step)  # afresh, as an inspector may change it
            with self._excusing(name, f"failed on step {step.number}"):
                if (view := inspect(given)) is not None:
                    views.append({"inspector": name, **_checked(view)})
        return views

    @cached_property
    def _loaded(self) -> list[tuple[str, Callable[[JsonObject], Any]]]:
        from importlib.metadata import entry_points  # slow to import

        loaded = []
        with self._excusing(GROUP, "could not be listed"):
            for entry in sorted(entry_points(group=GROUP), key=lambda each: each.name):
                with self._excusing(entry.name, "could not be loaded"):
                    if not callable(inspect := entry.load()):
                        raise TypeError(f"{entry.value} is not a function")
                    loaded.append((entry.name, inspect))
        return loaded

    @contextmanager
    def _excusing(self, name: str, what: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):  # what it prints would spoil `--json`
                yield
        except (Exception, SystemExit) as error:
            if name not in self._reported:
                self._reported.add(name)
                why = shorten(f"{type(error).__name__}: {error}", 200)
                self._report(f"The inspector {name} {what}, and was skipped. {why}")


def _checked(view: Any) -> JsonObject:
    if isinstance(view, dict) and {"title"} < view.keys() <= {"title", "text", "rows"}:
        title, text, rows = view["title"], view.get("text", ""), view.get("rows", [])
        is_table = isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
        if isinstance(title, str) and isinstance(text, str) and is_table:
            rows = json.loads(json.dumps(rows, allow_nan=False))
            return {"title": title, "text": text, "rows": rows}
    raise TypeError(
        f"a view is a dict with a title, and text or a list of rows, not {shorten(repr(view), 60)}"
    )
