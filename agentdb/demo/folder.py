"""Giving the bundled agent a folder and a store of its own."""

import itertools
import shutil
from pathlib import Path
from typing import Final

from agentdb.core.errors import BadInput
from agentdb.store.connection import DEFAULT
from agentdb.store.store import Store

FILES: Final = Path(__file__).with_name("files")
USUAL: Final = Path("agentdb-demo")


def set_up(wanted: Path | None) -> Path:
    """Copy the agent into a new or empty folder, and return that folder."""
    try:
        folder = _choose(wanted)
        folder.mkdir(parents=True, exist_ok=True)
        for file in FILES.iterdir():
            if file.is_file():
                shutil.copyfile(file, folder / file.name)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise BadInput(
            f"Cannot put the demo in {wanted or USUAL}: {error.strerror}.",
            "Name another folder: agentdb demo FOLDER",
        ) from None
    # Made now, or the first run would go to a store further up.
    Store(folder / DEFAULT, create=True).close()
    return folder


def _choose(wanted: Path | None) -> Path:
    # An earlier demo is never reused: its bug may be fixed, and its runs are the user's now.
    if _is_free(first := wanted or USUAL):
        return first
    if wanted and not (wanted / "scripted_model.py").is_file():
        raise BadInput(f"{wanted} is in use.", "Name a new or empty folder: agentdb demo FOLDER")
    if first.name in ("", ".."):
        first = first.resolve()
    numbered = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
    return next(filter(_is_free, numbered))


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
