"""Printing. Data goes to stdout and remarks to stderr, and recorded text is never markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from agentdb.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


def print_json(data: Any) -> None:
    indent = 2 if sys.stdout.isatty() else None
    # ASCII only, so that neither the terminal nor the locale can act on recorded text.
    click.echo(json.dumps(data, indent=indent, allow_nan=False))


def remark(text: str) -> None:
    click.echo(f"{click.style('agentdb:', dim=True)} {printable(text)}", err=True)


def console() -> "Console":
    """For stdout. In a pipe nothing is wrapped or cut to fit."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else 1_000_000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def styled(text: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(str(text)), style)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    raise NotImplementedError
