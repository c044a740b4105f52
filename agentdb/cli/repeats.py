"""Refusing an option that takes one value and is given two. Click would keep the last."""

from collections.abc import Iterator
from copy import copy

import click

from agentdb.core.text import shorten


def refuse_repeats(command: click.Command, args: list[str]) -> None:
    """`args` are the whole command line, since --db may come before and after a command's name."""
    first: dict[str, str] = {}
    for flag, value, exit_code in _single_values(command, args):
        if first.setdefault(flag, value) != value:
            both = f"{shorten(first[flag], 200)!r} and {shorten(value, 200)!r}"
            error = click.UsageError(f"{flag} takes one value, and was given both {both}.")
            error.exit_code = exit_code  # type: ignore[misc]
            raise error


def _single_values(
    command: click.Command, args: list[str], exit_code: int = 2
) -> Iterator[tuple[str, str, int]]:
    """Each value of each option that takes only one, with the exit code for a usage error there.

    Click finds them, in a copy of the command that keeps every value and acts on none.
    """
    options = [each for each in command.params if isinstance(each, click.Option)]
    listener = copy(command)
    listener.params = [_keeping_all(option, f"option{n}") for n, option in enumerate(options)]
    context = click.Context(listener, resilient_parsing=True, **command.context_settings)
    context.help_option_names = []
    parser = click.Command if isinstance(command, click.Group) else type(command)
    rest = parser.parse_args(listener, context, list(args))
    exit_code = getattr(command, "usage_exit_code", exit_code)
    for n, option in enumerate(options):
        if not (option.multiple or option.is_flag):
            for value in context.params.get(f"option{n}") or ():
                yield option.opts[-1], value, exit_code
    context.resilient_parsing = False  # or the command would be readied for completion
    inner = isinstance(command, click.Group) and rest and command.get_command(context, rest[0])
    if inner:
        yield from _single_values(inner, rest[1:], exit_code)


def _keeping_all(option: click.Option, name: str) -> click.Option:
    if option.is_flag:
        return click.Option([*option.opts, *option.secondary_opts, name], is_flag=True)
    return click.Option([*option.opts, name], multiple=True, nargs=option.nargs)
