"""Options and arguments that several commands share."""

from typing import TYPE_CHECKING

import click

from agentdb.core.errors import BadInput

if TYPE_CHECKING:
    from agentdb.store.recording import Recording
    from agentdb.store.store import Store


def _remember_db(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta["db"] = value


# Accepted both before and after the command's name.
db_option = click.option(
    "--db",
    metavar="PATH",
    expose_value=False,
    callback=_remember_db,
    help="The store. Default: AGENTDB_DB, or the nearest .agentdb/agent.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def chosen_db() -> str | None:
    return click.get_current_context().meta.get("db")


def open_store() -> "Store":
    """The existing store that the command means. It is closed when the command ends."""
    from agentdb.store.store import Store

    return click.get_current_context().with_resource(Store.open(chosen_db()))


def open_run(reference: str | None) -> "Recording":
    from agentdb.store.recording import Recording
    from agentdb.store.runs import resolve

    store = open_store()
    return Recording(store, resolve(store, reference))


def parse_pairs(pairs: tuple[str, ...], example: str) -> dict[str, str]:
    for pair in pairs:
        if not pair.partition("=")[0] or "=" not in pair:
            raise BadInput(f"{pair!r} is not KEY=VALUE.", f"For example: {example}")
    return dict(pair.split("=", 1) for pair in pairs)
