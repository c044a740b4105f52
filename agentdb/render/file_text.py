"""Changes to files, line by line, for `files`, `show` and `diff`."""

from collections.abc import Iterable
from typing import Final

from agentdb.analysis.file_changes import FileChanges, is_gits
from agentdb.core.text import count
from agentdb.core.wording import command
from agentdb.render.output import print_lines
from agentdb.render.styled import Style, Text
from agentdb.workspace.states import Change

_STYLES: Final[dict[str, Style]] = {"+": "green", "-": "red", "@": "cyan", " ": ""}


def print_changes(
    found: FileChanges, changes: list[Change], indent: str = "", most: int | None = None
) -> None:
    """`most` limits the lines of each change."""
    for change in (each for each in changes if not is_gits(each)):
        print_lines(
            Text(f"{indent}{change.word} {change.path}", "bold") + Text(when(change), "dim")
        )
        whole = command("files", found.recording.run_id, "--diff")
        print_hunks(found.lines_of(change), indent, most, whole)
    if of_git := sum(map(is_gits, changes)):
        print_lines(Text(f"{indent}and {count(of_git, 'change')} in .git", "dim"))


def when(change: Change) -> str:
    if change.inside:
        return f"  in step {change.inside}"
    return f"  after step {change.step}" if change.step else "  before step 1"


def print_hunks(lines: Iterable[str], indent: str, most: int | None, whole: str) -> None:
    """`whole` is the command or option that shows the lines past `most`."""
    shown = list(lines)
    for line in shown[:most]:
        print_lines(Text(indent + line.expandtabs(4), _STYLES.get(line[:1], "dim")))
    if most is not None and len(shown) > most:
        more = count(len(shown) - most, "more line")
        print_lines(Text(f"{indent}… {more}; `{whole}` shows them", "dim"))
