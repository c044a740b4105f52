"""`agentdb session`, and the verbs that begin and end one."""

from pathlib import Path

import click

from agentdb.adapters.registry import list_adapters
from agentdb.adapters.starting import attach_with, launch_with
from agentdb.cli import session_acting, session_looking
from agentdb.cli.options import chosen_db, open_run
from agentdb.cli.rerun_options import with_options
from agentdb.cli.session_verb import session_group, verb
from agentdb.config import load_config
from agentdb.core.limits import limit_of
from agentdb.core.values import JsonObject
from agentdb.debug.keeping import Keeper, load_checkpoint
from agentdb.debug.launching import ENTRY_SECONDS, launch_python
from agentdb.debug.link import list_programs
from agentdb.debug.session import SETTLE_SECONDS, Session
from agentdb.launch.request import Options
from agentdb.render import session_text as text
from agentdb.render.output import remark
from agentdb.store.connection import locate

# Importing a family of verbs adds it to the group.
__all__ = ["session_acting", "session_group", "session_looking"]

_adapter_option = click.option(
    "--adapter", metavar="NAME", help="Go through this debugger. `adapters` lists them."
)


@verb("list", text.print_programs, starts=True)
def _list(_: Keeper) -> list[JsonObject]:
    """List your programs that can be attached to."""
    return list_programs()


@verb("attach", text.print_where, "48213", starts=True)
@click.argument("pid", type=int)
@click.option("--run", "run_id", metavar="ID", help="Which run, in a server that records several.")
@click.option("--idle", default="10m", metavar="10m", help="Let it go after this long unattended.")
@_adapter_option
def _attach(
    keeper: Keeper, pid: int, run_id: str | None, idle: str, adapter: str | None
) -> JsonObject:
    """Stop a running program at its next statement."""
    seconds = limit_of("time", idle)
    if adapter:
        session = attach_with(chosen_db(), adapter, pid, keeper.driver, idle=seconds)
    else:
        session = Session.attach(pid, keeper.driver, run_id=run_id, idle=seconds)
    keeper.keep(session, chosen=bool(adapter))
    return session.where(SETTLE_SECONDS)


@verb("launch", text.print_where, starts=True, allow_interspersed_args=False)
@_adapter_option
@click.option("--name", help="A name to refer to the run by.")
@click.option("--idle", default="10m", metavar="10m", help="Give it up after this long unattended.")
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def _launch(
    keeper: Keeper, adapter: str | None, name: str | None, idle: str, program: str, args: list[str]
) -> JsonObject:
    """Start a program in the background, stopped at its entry. Options go before PROGRAM.

    \b
    Examples:
      agentdb session launch agent.py 5
      agentdb session launch --adapter gdb ./orders
    """
    settings: JsonObject = {"name": name, "idle": limit_of("time", idle)}
    if adapter:
        session = launch_with(chosen_db(), adapter, program, args, keeper.driver, **settings)
    else:
        session = launch_python(chosen_db(), program, args, keeper.driver, **settings)
    keeper.keep(session, chosen=True)
    return session.where(ENTRY_SECONDS)


@verb("adapters", text.print_adapters, starts=True)
def _adapters(_: Keeper) -> list[JsonObject]:
    """List the debuggers for other languages, and how to get those that are missing."""
    return list_adapters(load_config())


@verb("open", text.print_where, "last --at 6", starts=True)
@click.argument("run", required=False)
@click.option("--at", metavar="POSITION", help="Where to begin. Default: the start.")
@with_options
def _open(keeper: Keeper, run: str | None, at: str | None, options: Options) -> JsonObject:
    """Step through a recorded run."""
    session = Session.open(open_run(run, to_change=True), keeper.driver, options)
    where = session.rewind(at) if at else session.where()
    keeper.keep(session, chosen=True)
    return where


@verb("load", text.print_where, "stop.json", starts=True)
@click.argument("file", type=Path)
@with_options
def _load(keeper: Keeper, file: Path, options: Options) -> JsonObject:
    """Go to the position in a checkpoint file. `continue` then makes a fork."""
    session = load_checkpoint(file, locate(chosen_db()), keeper.driver, options)
    keeper.keep(session, chosen=True)
    return session.where()


@verb("detach", lambda _: remark("detached."))
def _detach(session: Session) -> JsonObject:
    """End the session. With no other driver, the program runs on, with any pending edits."""
    session.detach()
    return {"detached": session.run_id}


@verb("terminate", lambda _: remark("the program has been told to end."))
def _terminate(session: Session) -> JsonObject:
    """End the program, as SIGTERM does."""
    session.detach(terminate=True)
    return {"terminated": session.run_id}
