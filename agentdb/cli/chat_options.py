"""The options that the commands of `agentdb chat` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import click

from agentdb.chat.chat import DEFAULT_NAME, Chat
from agentdb.cli.options import chosen_db, db_option
from agentdb.core.limits import limit_of

F = TypeVar("F", bound=Callable[..., Any])


def _remember_name(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta["chat"] = value


def name_option(**more: Any) -> Callable[[F], F]:
    return click.option(
        "--name",
        metavar="NAME",
        expose_value=False,
        callback=_remember_name,
        help=f"Which chat. Default: AGENTDB_CHAT, or `{DEFAULT_NAME}`.",
        **more,
    )


def with_chat(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the chat that the command means on as `chat`."""

    @name_option()
    @db_option
    @wraps(command)
    def opened(**given: Any) -> None:
        name = click.get_current_context().meta.get("chat", DEFAULT_NAME)
        with Chat(name, chosen_db()) as chat:
            command(chat=chat, **given)

    return opened


def duration_option(flag: str, default: str, help: str) -> Callable[[F], F]:
    return click.option(
        flag,
        default=default,
        metavar="DURATION",
        callback=lambda _, __, text: limit_of("time", text),
        help=f"{help} Default: {default}.",
    )


def timeout_option(command: F) -> F:
    return duration_option("--timeout", "2m", "How long to wait for the agent.")(command)


logs_option = click.option("--logs", is_flag=True, help="Include the agent's log lines.")
metrics_option = click.option("--metrics", is_flag=True, help="Show how long the model took.")
last_option = click.option(
    "-n",
    "--last",
    type=click.IntRange(0),
    default=50,
    metavar="N",
    help="Begin with this many, or with all if 0. Default: 50.",
)
