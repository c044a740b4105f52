"""The two tools over a session: one only looks, so that a client need not ask before each look."""

from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, TypeVar

from agentdb.adapters.starting import launch_with
from agentdb.core.errors import BadInput, Refused
from agentdb.core.values import JsonObject
from agentdb.debug.keeping import Keeper
from agentdb.debug.launching import ENTRY_SECONDS, launch_python
from agentdb.debug.link import list_programs
from agentdb.debug.session import SETTLE_SECONDS, Session
from agentdb.mcp.actors import Names, options_of
from agentdb.mcp.bounding import tail
from agentdb.mcp.readers import stored_run
from agentdb.protocol.refusals import no_frame
from agentdb.store.store import Store

T = TypeVar("T")

DRIVER: Final = "mcp"
LONGEST_WAIT: Final = 30.0

Look = Literal[
    "programs", "where", "stack", "locals", "globals", "source", "messages", "checkpoints", "edits"
]
Action = Literal[
    "open", "attach", "launch", "step", "in", "next", "out", "back", "rewind", "continue", "pause",
    "eval", "edit", "drop_edits", "answer", "checkpoint", "detach", "terminate",
]  # fmt: skip


def session_look(
    db: Path,
    what: Look = "where",
    frame: int = 0,
    branch: int | None = None,
    thread: int | None = None,
    wait: float = 0,
    pid: int | None = None,
) -> JsonObject:
    """Look at the debugging session that `session_act` began. Nothing is moved or changed.

    what:
      programs: the running programs that can be attached to. It needs no session.
      where: the state, line, conversations, steps in flight, guards, pending edits and question.
        With `wait`, a running program gets that many seconds (30 at most) to stop, ask or end.
      stack, source: the frames, innermost first; the lines around `frame`.
      locals, globals: previews of the variables of `frame`.
      messages: those of conversation number `thread`, or of the active one.
      checkpoints: labels and stops to rewind to. Any step's number will do too.
      edits: the edits that this stop takes.
    branch: look inside this step in flight.
    pid: which program, if several are attached.
    """
    if what == "programs":
        return {what: list_programs()}
    session = _resume(Keeper(DRIVER, db, read_only=True), pid)
    match what:
        case "where":
            return _with_output(session.where(max(0, min(wait, LONGEST_WAIT))))
        case "stack":
            return {what: session.stack(branch)}
        case "locals" | "globals":
            return {what: session.variables(frame, what, branch=branch)}
        case "source":
            if not 0 <= frame < len(stack := session.stack(branch)):
                raise no_frame(frame)
            place = stack[frame]
            return {**place, what: session.source(place["file"], place["line"], 15)}
        case "messages":
            return {what: session.messages(thread)}
        case "checkpoints":
            return {what: session.checkpoints()}
        case "edits":
            return {what: session.edits()}


def session_act(
    db: Path,
    action: Action,
    run: str = "last",
    pid: int | None = None,
    at: int | str | None = None,
    expression: str | None = None,
    frame: int = 0,
    branch: int | None = None,
    edit: JsonObject | None = None,
    reply: JsonObject | None = None,
    label: str = "checkpoint",
    rerun: Names = None,
    allow: Names = None,
    ignore: Names = None,
    entry: str | None = None,
    program: str | None = None,
    args: list[str] | None = None,
    adapter: str | None = None,
) -> JsonObject:
    """Begin, move, change or end a debugging session, on a recorded run or a running program.

    action:
      open: step through the recorded `run`, from `at` or its start. Only this takes `rerun`,
        `allow`, `ignore` and `entry`.
      attach: STOP the running program `pid`. Ask its owner first, and detach when you are done.
      launch: start and record the Python script `program` with `args`, stopped at its entry. It
        runs LIVE. For another language, name an `adapter`, such as gdb, lldb-dap or dlv.
      step, in, next, out, back, pause: as in any debugger.
      rewind: go to `at`, which is a step's number, a label, FILE:LINE#HIT, start or end.
      continue: let the program run. From the past this makes a LIVE fork with the pending edits,
        whose model calls cost money and whose tools really run.
      eval: run the Python `expression` in `frame`.
      edit: make `edit`, in the form that `fork` takes. It is pending until the program goes on.
      drop_edits: take back the pending edits.
      answer: give the program's question the `reply` {"type": "approve"} or {"type": "reject"},
        with an optional "value". The question is meant for a person, so pass on their answer.
      checkpoint: name this stop `label`.
      detach: end the session. The program runs on.
      terminate: end the program.
    pid: also picks the program, if several are attached.
    """

    def needed(name: str, value: T | None) -> T:
        if value is None:
            raise BadInput(f"The action {action} needs `{name}`.")
        return value

    keeper = Keeper(DRIVER, db)
    if action == "open":
        options = options_of(rerun, allow, ignore, entry)
        session = Session.open(stored_run(Store.open(db), run), DRIVER, options)
        found = session.where() if at is None else session.rewind(str(at))
        keeper.keep(session, chosen=True)
        return found
    if action == "attach":
        session = Session.attach(needed("pid", pid), DRIVER)
        keeper.keep(session, chosen=False)
        return session.where(SETTLE_SECONDS)
    if action == "launch":
        command = needed("program", program), args or ()
        if adapter:
            session = launch_with(db, adapter, *command, DRIVER)
        else:
            session = launch_python(db, *command, DRIVER)
        keeper.keep(session, chosen=True)
        return _with_output(session.where(ENTRY_SECONDS))
    session = _resume(keeper, pid)
    run_id = session.run_id
    match action:
        case "detach" | "terminate":
            session.detach(terminate=action == "terminate")
            keeper.forget(session)
            return {"done": action, "run_id": run_id}
        case "rewind":
            found = session.rewind(str(needed("at", at)))
        case "pause":
            found = session.pause()
        case "eval":
            found = session.evaluate(needed("expression", expression), frame, branch)
        case "edit":
            found = session.edit(needed("edit", edit))
        case "drop_edits":
            found = session.drop_edits()
        case "answer":
            found = session.answer(needed("reply", reply))
        case "checkpoint":
            found = {"position": session.checkpoint(label)}
        case _:
            found = session.move(action)
    keeper.keep(session, chosen=session.run_id != run_id or None)
    return _with_output(found)


def _resume(keeper: Keeper, pid: int | None) -> Session:
    # Every server drives as "mcp", so a program that is held may be another project's.
    if pid is None and keeper.is_empty():
        raise Refused(
            "No session is open.", "Begin one with `session_act`: open, attach or launch."
        )
    return keeper.resume(pid)


def _with_output(where: JsonObject) -> JsonObject:
    """A program that the session started writes to a file."""
    if log := where.get("log"):
        with suppress(OSError), open(log, "rb") as output:
            return where | tail(output)
    return where
