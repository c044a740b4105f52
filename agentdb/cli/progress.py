"""A progress bar on a terminal's stderr, once the wait is long enough to notice."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

import click

PATIENCE: Final = 0.5  # seconds

# Given a label, how much is done, and how much there is if that is known.
Draw = Callable[[str, int, int | None], None]


@contextmanager
def progress_bar(unit: str, per: int = 1) -> Iterator[Draw]:
    """Amounts are shown in `unit`s, each of which is `per` of what is counted."""
    began, drawn, wanted = time.monotonic(), False, sys.stderr.isatty()

    def draw(label: str, done: int, total: int | None) -> None:
        nonlocal drawn
        if drawn := wanted and time.monotonic() - began > PATIENCE:
            amount = f"{done // per:,}"
            if total:
                bar = ("#" * min(20 * done // total, 20)).ljust(20, "-")
                amount = f"[{bar}] {amount}/{total // per:,}"
            click.echo(f"\r\x1b[K{label} {amount} {unit}", nl=False, err=True, color=True)

    try:
        yield draw
    finally:
        if drawn:
            click.echo("\r\x1b[K", nl=False, err=True, color=True)
