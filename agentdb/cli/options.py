"""Options and arguments that several commands share."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from agentdb.core.errors import BadInput, StoreError
from agentdb.core.wording import Audience, address_all

if TYPE_CHECKING:
    from agentdb.store.recording import Recording
    from agentdb.store.store import Store


def _remember_db(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    """Every command comes through here, so this is also where its messages learn of the store."""
    if value is not None:
        ctx.meta["db"] = value
    before = address_all(Audience(db=_db_to_suggest(ctx.meta.get("db"))))
    ctx.find_root().call_on_close(lambda: address_all(before))


def _db_to_suggest(given: str | None) -> str | None:
    if not (given or os.environ.get("AGENTDB_DB")):
        return None
    from agentdb.store.connection import locate
    from agentdb.store.naming import db_argument

    with suppress(StoreError):  # which the command reports when it opens the store
        return db_argument(locate(given))
    return None


# Accepted both before and after the command's name.
db_option = click.option(
    "--db",
    metavar="PATH",
    expose_value=False,
    callback=_remember_db,
    help="The store. Default: AGENTDB_DB, or the nearest .agentdb/agent.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _join_conditions(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(given) < 2:
        return given[0] if given else None
    from agentdb.sql.conditions.selecting import all_of

    return all_of(given)


def condition_option(
    name: str, meaning: str, *, required: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An option that takes a CONDITION. Given more than once, all must hold."""
    return click.option(
        name,
        metavar="CONDITION",
        multiple=True,
        required=required,
        callback=_join_conditions,
        help=f"{meaning} SQL on `runs`, with tag:KEY=VALUE. If repeated, all must hold.",
    )


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the root budget on as `budget`."""

    @click.option(
        "--max-cost", metavar="USD", help="Start no step once the run has cost this much."
    )
    @click.option(
        "--max-time", metavar="2m", help="Start no step once the run has taken this long."
    )
    @wraps(command)
    def gathered(max_cost: str | None, max_time: str | None, **rest: Any) -> None:
        from agentdb.core.limits import budget_of

        command(budget=budget_of(max_cost, max_time), **rest)

    return gathered


def chosen_db() -> str | None:
    return click.get_current_context().meta.get("db")


def open_store() -> "Store":
    """The existing store that the command means. It is closed when the command ends."""
    from agentdb.store.store import Store

    return click.get_current_context().with_resource(Store.open(chosen_db()))


def open_run(reference: str | None, *, to_change: bool = False) -> "Recording":
    """A run of the store, or a trace file. A file is imported only if its run is `to_change`."""
    from agentdb.formats.references import find_recording
    from agentdb.render.output import remark
    from agentdb.store.store import Store

    cleanup = click.get_current_context().with_resource(ExitStack())

    def keep() -> Store:
        return cleanup.enter_context(Store.for_one_change(chosen_db()))

    return find_recording(reference, open_store, cleanup, remark, keep=keep if to_change else None)


def parse_pairs(pairs: tuple[str, ...], example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, has_value, value = pair.partition("=")
        if not (key and has_value):
            raise BadInput(f"{pair!r} is not KEY=VALUE.", f"For example: {example}")
        if found.setdefault(key, value) != value:
            raise BadInput(f"{key!r} is given two different values.", "Leave one of them out.")
    return found
