"""Asking before something is destroyed."""

import sys

import click

from agentdb.core.errors import BadInput
from agentdb.render.output import remark

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def confirm(question: str, *, yes: bool) -> None:
    """Returns only if the answer is yes."""
    if yes:
        return
    sys.stdout.flush()
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput(
            "Nothing was changed: this cannot be undone, and there is no terminal to ask on.",
            "Add --yes to go ahead.",
        )
    if not click.confirm(f"{question} This cannot be undone.", err=True):
        remark("Nothing was changed.")
        click.get_current_context().exit(1)
