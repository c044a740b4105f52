"""Installing the skill that teaches a coding agent to use agentdb."""

from pathlib import Path
from typing import Final, Literal

from agentdb.core.errors import BadInput
from agentdb.core.events import digest

FOLDER: Final = Path(".claude", "skills")
_STAMP: Final = "\n<!-- agentdb skills install: "


def _stamped(text: str) -> str:
    """The stamp tells an older version's copy, which may be replaced, from an edited one."""
    return f"{text}{_STAMP}{digest(text)} -->\n"


def install_skill(
    skills: Path, *, force: bool = False
) -> tuple[Path, Literal["installed", "updated", "unchanged"]]:
    """Into a folder of skills. Returns the file, and what became of it."""
    file = skills.absolute() / "agentdb" / "SKILL.md"
    wanted = _stamped(Path(__file__).with_name("SKILL.md").read_text("utf-8"))
    try:
        found = file.read_text("utf-8", "replace") if file.exists() else None
        if found == wanted:
            return file, "unchanged"
        if not (found is None or force or found == _stamped(found.rpartition(_STAMP)[0])):
            raise BadInput(f"{file} has been edited, so it was kept.", "--force replaces it.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(wanted, "utf-8")
    except OSError as error:
        raise BadInput(
            f"Cannot write {file}: {error.strerror}.", "Choose another folder with --dir."
        ) from None
    return file, "installed" if found is None else "updated"
