"""Printing. Data goes to stdout and remarks to stderr, and recorded text is never markup."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from agentdb.cli.styled import Text
from agentdb.cli.table import NARROWEST, lay_out
from agentdb.core.text import printable


def print_json(data: Any) -> None:
    indent = 2 if sys.stdout.isatty() else None
    # ASCII only, so that neither the terminal nor the locale can act on recorded text.
    click.echo(json.dumps(data, indent=indent, allow_nan=False))


def remark(text: str) -> None:
    sys.stdout.flush()  # so that it follows the data when both go to one place
    click.echo(f"{click.style('agentdb:', dim=True)} {printable(text)}", err=True)


def terminal_width() -> int | None:
    """None in a pipe, where nothing is wrapped or cut to fit."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain


def print_lines(*lines: Text | str) -> None:
    colour = _colour()
    sys.stdout.writelines(f"{(Text() + line).render(colour)}\n" for line in lines)


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    optional: Sequence[str] = (),
    roomy: int = NARROWEST,
) -> None:
    """Numbers and ids are never cut. A terminal too narrow for the rest gets a line per value."""
    lines = lay_out(headings, list(rows), terminal_width(), _colour(), optional, roomy)
    sys.stdout.writelines(f"{line}\n" for line in lines)
