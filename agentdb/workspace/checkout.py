"""Writing a run's files into a real folder, which loses nothing that is there."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from agentdb.config import load_config
from agentdb.core.errors import BadInput, Refused
from agentdb.core.events import FILE_CHANGED
from agentdb.core.redaction import PLACEHOLDER, Redactor
from agentdb.core.text import count
from agentdb.store.recording import Recording
from agentdb.workspace import databases, disk
from agentdb.workspace.history import History
from agentdb.workspace.places import is_under
from agentdb.workspace.settings import SecretSettings
from agentdb.workspace.states import UNWATCHED, Change, State, is_file, is_folder
from agentdb.workspace.tracker import order_of
from agentdb.workspace.versions import Versions, read_today

_NAMED = 10


@dataclass(frozen=True)
class Checkout:
    written: list[str]
    removed: list[str]
    # The run's paths outside its project, which have no place in the folder.
    outside: list[str]
    # Logs are never rewound where they are, and their earlier lines may not be stored.
    logs_left_out: list[str]
    # Those in which a placeholder stands for a secret.
    lacking_secrets: list[str]


def write_out(recording: Recording, at: int | None, folder: str) -> Checkout:
    """Write each path that the run changed under `folder`, as it was before a step or at the end.

    Raises Refused, and changes nothing, if that would overwrite what no run holds.
    """
    config, then = load_config(), recording.started.root or ""
    root = os.path.realpath(then if os.path.isabs(then) and os.path.isdir(then) else config.root)
    history, redactor = History(recording, root), Redactor(os.environ, config.secrets)
    folder = os.path.realpath(folder)
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise BadInput(f"{folder} is not a folder.")
    states = {p: s for p, s in history.states_at(at).items() if not (s and s.kind == UNWATCHED)}
    outside = sorted(path for path in states if path == root or not is_under(path, root))
    versions = Versions(history.recording, redactor, [os.path.join(root, ".env"), *states])

    def is_left_out(log: str) -> bool:
        state = states[log]
        if folder == root and os.path.exists(log):
            return not disk.holds(log, state)
        return state is not None and versions.content(log, state) is None

    logs = sorted(filter(is_left_out, history.logs.difference(outside)))
    sources = {folder + path.removeprefix(root): path for path in states.keys() - {*outside, *logs}}
    wanted = {target: states[path] for target, path in sources.items()}
    changes = [
        Change(target, disk.snapshot(target, read=False).state, state)
        for target, state in wanted.items()
        if not disk.holds(target, state)
    ]
    _check_inside(changes, folder, wanted)
    contents = {
        change.path: versions.content(sources[change.path], change.after)
        for change in changes
        if change.after and is_file(change.after)
    }
    if lost := [path for path, content in contents.items() if content is None]:
        raise Refused(
            f"That version of {_listed(lost, folder)} is not stored: it was too large, or hid a "
            "secret, or was left out of an export. Nothing was written."
        )
    data = {path: content.data for path, content in contents.items() if content}
    check_nothing_is_lost(history.recording, {c.path: data.get(c.path) for c in changes}, folder)
    try:
        os.makedirs(folder, exist_ok=True)
        for change in sorted(changes, key=order_of):
            if not _keeps_other_files(change):
                disk.put(change.path, change.after, data.get(change.path))
    except OSError as error:
        raise BadInput(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    files = [change for change in changes if not is_folder(change.after or change.before)]
    return Checkout(
        sorted(change.path for change in files if change.after),
        sorted(change.path for change in files if not change.after),
        outside,
        logs,
        sorted(path for path, content in contents.items() if content and content.lacks_secrets),
    )


def _keeps_other_files(change: Change) -> bool:
    if change.after is not None or not is_folder(change.before):
        return False
    return bool(set(os.listdir(change.path)) - {"__pycache__"})


def _check_inside(changes: list[Change], folder: str, wanted: Mapping[str, State | None]) -> None:
    """A run may be someone else's, and a link must not lead its files out of the folder."""
    for change in (each for each in changes if each.after):
        parent = os.path.dirname(change.path)
        while parent != folder:
            is_link = (
                os.path.islink(parent) if parent not in wanted else not is_folder(wanted[parent])
            )
            if is_link:
                raise Refused(
                    f"{parent} is a link, so {change.path} would be written somewhere else. "
                    "Nothing was written."
                )
            parent = os.path.dirname(parent)


def check_nothing_is_lost(
    recording: Recording, replacements: Mapping[str, bytes | None], folder: str, hint: str = ""
) -> None:
    """Raises Refused unless some run holds what each path has now. Each is to get those bytes."""
    own = [path for path, new in replacements.items() if not _is_held(recording, path, new)]
    # A database's latest rows may be in its log alone.
    logs = (f"{path}-wal" for path in replacements if path in own or not os.path.lexists(path))
    own += [log for log in logs if os.path.isfile(log) and os.path.getsize(log)]
    if own:
        raise Refused(
            f"No run holds what is now in {_listed(own, folder)}, so that would be lost. "
            "Nothing was written.",
            hint or "Move all of that away, or choose another folder.",
        )
    if busy := [path for path in replacements if databases.is_open_elsewhere(path)]:
        raise Refused(
            f"Another program has the database {_listed(busy, folder)} open. Nothing was written."
        )


def _is_held(recording: Recording, path: str, new: bytes | None) -> bool:
    if not os.path.lexists(path) or (os.path.isdir(path) and not os.path.islink(path)):
        return True
    now = read_today(path)
    if now.state is None:
        return False
    if now.content is not None and (new or b"").startswith(now.content):
        return True
    store = recording.store
    others = store.runs_naming(FILE_CHANGED, os.path.basename(path))
    for run in (Recording(store, each) for each in dict.fromkeys([recording.run_id, *others])):
        versions = Versions(run, None)
        name = versions.name_of(now.state.identity)
        if name in versions.redacted:
            # The store has it without its secrets, so those must not go.
            if _secrets_in(now.content or b"") <= _secrets_in(new or b""):
                return True
        elif name in versions.held or _has_link(run, now.state):
            return True
    return False


def _has_link(recording: Recording, state: State) -> bool:
    changes = History(recording, os.sep).changes if not is_file(state) else ()
    return any(state in (change.before, change.after) for change in changes)


def _secrets_in(content: bytes) -> set[str]:
    settings = SecretSettings()
    settings.learn(content)
    cleaned = settings.replaced(content.decode(errors="surrogateescape"), Redactor(os.environ))
    return {found[1] for found in PLACEHOLDER.finditer(cleaned)}


def _listed(paths: Iterable[str], folder: str) -> str:
    names = sorted(os.path.relpath(p, folder) if is_under(p, folder) else p for p in paths)
    rest = f" and {count(len(names) - _NAMED, 'more file')}" if names[_NAMED:] else ""
    return ", ".join(names[:_NAMED]) + rest


def check_in_place(history: History, at: int | None, redactor: Redactor) -> None:
    """Raises Refused if a fork that works in the real folder would overwrite what no run holds."""
    versions = Versions(history.recording, redactor, history.found)
    replacements = {}
    for path, state in history.states_at(at).items():
        if path not in history.logs and not disk.holds(path, state):
            content = versions.content(path, state) if state and is_file(state) else None
            replacements[path] = content.data if content else None
    hint = "Move all of that away, and try again."
    check_nothing_is_lost(history.recording, replacements, history.root, hint)
