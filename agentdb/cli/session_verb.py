"""What every verb of `agentdb session` shares: its options, its session, and its exit codes."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, Final

import click

from agentdb.cli.options import chosen_db, db_option, json_option
from agentdb.core.errors import AgentdbError
from agentdb.core.values import JsonObject
from agentdb.debug.keeping import Keeper
from agentdb.debug.link import Ended
from agentdb.render.output import print_json, remark
from agentdb.store.connection import locate

TAKES_TEXT: Final[JsonObject] = {"ignore_unknown_options": True}  # a value may begin with a minus
REFUSED: Final = 1
ENDED: Final = 2
TIMED_OUT: Final = 3


class _Group(click.Group):
    usage_exit_code = REFUSED  # 2 would say that the program has ended

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            error.exit_code = self.usage_exit_code  # type: ignore[misc]
            raise


@click.group("session", cls=_Group)
@db_option
def session_group() -> None:
    """Debug a running program or a recorded run, one command at a time.

    Exits 0 with an answer, 1 with a refusal and what to do instead, 2 once the program has ended,
    and 3 if `wait` ran out. A program that gets no command for ten minutes runs on.

    \b
    Example:
      agentdb session attach 48213
      agentdb session set paid 0
      agentdb session continue
    """


def _driver_name() -> str:
    """Each terminal is a driver of its own. Commands with none, as from a script, are one."""
    with suppress(OSError, AttributeError):
        return f"cli@{os.ttyname(0).removeprefix('/dev/')}"
    return "cli"


def _exit_code(verb: str, state: str | None) -> int:
    # They do not wait, so what they catch sight of is chance.
    if verb in ("continue", "answer", "edit"):
        return 0
    if state == "ended":
        return ENDED
    return TIMED_OUT if (verb, state) == ("wait", "running") else 0


def verb(
    name: str,
    render: Callable[[Any], None],
    example: str = "",
    *,
    starts: bool = False,
    **settings: Any,
) -> Callable[[Callable[..., Any]], click.Command]:
    """The function gets the session, or the keeper if it `starts` one, and returns JSON data."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        @wraps(function)
        def command(as_json: bool, driver: str | None, **given: Any) -> None:
            try:
                keeper = Keeper(driver or _driver_name(), locate(chosen_db()))
                if starts:
                    result = function(keeper, **given)
                else:
                    session = keeper.resume(given.pop("pid"))
                    run_id, result = session.run_id, function(session, **given)
                    if name in ("detach", "terminate"):
                        keeper.forget(session)
                    else:
                        keeper.keep(session, chosen=session.run_id != run_id or None)
            except AgentdbError as error:
                ended = isinstance(error, Ended)
                if as_json:
                    print_json({"error": error.message, "hint": error.hint, "ended": ended})
                else:
                    remark(str(error))
                sys.exit(ENDED if ended else REFUSED)
            (print_json if as_json else render)(result)
            sys.exit(_exit_code(name, result.get("state") if isinstance(result, dict) else None))

        options = [
            click.option("--pid", type=int, help="Which program, if you are attached to several."),
            click.option(
                "--as",
                "driver",
                metavar="NAME",
                envvar="AGENTDB_DRIVER",
                help="Who you are, to others who drive the same program.",
            ),
            json_option,
            db_option,
        ]
        made: Callable[..., None] = command
        for option in reversed(options[starts:]):
            made = option(made)
        about = inspect.cleandoc(function.__doc__ or "")
        if "Example" not in about:
            about += f"\n\n\b\nExample:\n  agentdb session {name} {example}".rstrip()
        return session_group.command(name, help=about, context_settings=settings)(made)

    return decorate
