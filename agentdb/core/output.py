"""Comparing what two executions of a program printed.

Much of a program's output differs every time without meaning anything. So each difference is
graded. It is *firm* if a line that was printed is gone, whatever times, ids and layout it had.
Lesser ones are still reported, unless they lie in a library's own times and ids.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Final, Literal, NamedTuple

from agentdb.core.compare import MISSING, Difference
from agentdb.core.redaction import PLACEHOLDER

# Whose code wrote to the stream. A library may do so for the project, as `click.echo` does.
Writer = Literal["project", "library", "log"]

# Every program loads this module, and few compare, so the patterns are compiled when first used.
_ESCAPES: Final = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))"
# A line that is drawn again and again: it moves the cursor, or has a spinner or a bar.
_REDRAWN: Final = r"\r(?!$)|\x08|\x1b\[\d*[ABGJK]|\x1b\[\?25l|[\u2800-\u28ff]|[━█].{0,9}\d%"
_ADDRESS: Final = r"(?<= at )0x[0-9a-fA-F]+"
_NOISE: Final = (
    r"0x[0-9a-f]{6,}",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"(?<![0-9a-z])(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{8,}\b",  # an id in hex
    r"(?<![0-9a-z])(?:(?=[0-9]*[a-z])(?=[a-z]*[0-9])[0-9a-z]{12,}|[a-z]{20,})",  # or in letters
    r"\btmp\w{8}\b",  # a name from `tempfile`
    r"\d{2,4}[-/]\d\d[-/]\d{2,4}",
    r"\d{1,4}:\d\d(?::\d\d)?(?:[.,]\d+)?",
    r"\b\d{1,9}(?:\.\d+)? ?(?:[nuµm]?s|secs?|seconds?|\w{1,9}/s|s/\w+)\b",
    r"(?:\.py:|\.py\", line |\bpid[ =:]+)\d+",
    r"\.{3,}",
)
# Frames, bars and spinners, whose size follows the terminal's and the text's.
_DRAWING: Final = r"[\u2500-\u259f\u2800-\u28ff]+"
_NOISE_OR_DRAWING: Final = "|".join((*_NOISE, _DRAWING))


class Piece(NamedTuple):
    """Text that one thread or task printed, inside one step's body or outside any."""

    step: int | None
    lane: str
    writer: Writer
    text: str


@dataclass(frozen=True)
class Output:
    pieces: Sequence[Piece]
    # The terminal's width, or None if it was no terminal.
    columns: int | None = None
    # Whether a part is missing, as it was too long or the program was killed.
    is_partial: bool = False


@dataclass(frozen=True)
class OutputDifference:
    """The first line that differs. A side that has no such line is None."""

    recorded: str | None
    now: str | None
    is_firm: bool

    def describe(self) -> str:
        sides = (MISSING if side is None else side for side in (self.recorded, self.now))
        recorded, now = Difference("", *sides).excerpts()
        return f"  recorded: {recorded}\n  now:      {now}"


class _Line(NamedTuple):
    text: str  # without colours and memory addresses
    gist: str  # without noise, too
    writer: Writer
    is_main: bool  # whether the main thread printed it, outside any step


def first_difference(recorded: Output, now: Output) -> OutputDifference | None:
    if recorded.pieces == now.pieces:
        return None
    old = list(_lines(recorded))
    new = list(_with_placeholders(_lines(now), old))
    gone, added = _absent_from(new, old), _absent_from(old, new)
    if now.is_partial and not recorded.is_partial:
        gone = []
    is_same_screen = recorded.columns == now.columns
    if not is_same_screen:
        gone, added = _unless_wrapped(gone, new), _unless_wrapped(added, old)
    # A library may print more on one screen than on another, so there the line needs a successor.
    firm_writers = ("project", "library") if is_same_screen or added else ("project",)
    firm = [line for line in gone if line.writer in firm_writers]
    if gone:
        line = (firm or gone)[0]
        is_firm = bool(firm) and not now.is_partial
        return OutputDifference(line.text, _counterpart(line, added), is_firm)
    if recorded.is_partial or now.is_partial:
        return None
    if added:
        return OutputDifference(None, added[0].text, False)
    return _lesser_difference(old, new)


def _lines(output: Output) -> Iterator[_Line]:
    """A line is put together from what one lane printed, whatever others did meanwhile."""
    unfinished: dict[tuple[int | None, str], tuple[Writer, str]] = {}
    whole: list[tuple[tuple[int | None, str], Writer, str]] = []
    for piece in output.pieces:
        place = (piece.step, piece.lane)
        writer, begun = unfinished.pop(place, (piece.writer, ""))
        *texts, rest = (begun + piece.text).split("\n")
        for text in texts:
            whole.append((place, writer, text))
            writer = piece.writer
        if rest:
            unfinished[place] = (writer, rest)
    whole += [(place, writer, text) for place, (writer, text) in unfinished.items()]

    noise = re.compile(_NOISE_OR_DRAWING, re.IGNORECASE)
    for place, writer, raw in whole:
        if writer != "project" and re.search(_REDRAWN, raw):
            continue
        last_drawn = raw.rstrip("\r").rpartition("\r")[2]
        text = re.sub(_ADDRESS, "0x…", re.sub(_ESCAPES, "", last_drawn))
        gist = " ".join(noise.sub(" ", text).split())
        if gist or writer == "project":
            yield _Line(text, gist, writer, place == (None, ""))


def _with_placeholders(lines: Iterable[_Line], old: list[_Line]) -> Iterator[_Line]:
    """The recording may have known a secret that this execution has not met."""
    hiding = [line for line in dict.fromkeys(old) if PLACEHOLDER.search(line.text)]
    known = {line.text for line in old}
    for line in lines:
        candidates = () if line.text in known else hiding
        hidden = next((each for each in candidates if _hides(each.text, line.text)), line)
        yield line._replace(text=hidden.text, gist=hidden.gist)


def _hides(redacted: str, text: str) -> bool:
    around = PLACEHOLDER.sub("\0", redacted).split("\0")
    return re.fullmatch(".+".join(map(re.escape, around)), text) is not None


def _absent_from(others: list[_Line], lines: list[_Line]) -> list[_Line]:
    gists = {line.gist for line in others}
    return [line for line in lines if line.gist and line.gist not in gists]


def _unless_wrapped(lines: list[_Line], others: list[_Line]) -> list[_Line]:
    """On another screen, a library lays the same words out in other lines."""
    flowing = f" {' '.join(line.gist for line in others)} "
    words = set(flowing.split())

    def is_there(line: _Line) -> bool:
        if re.search(_DRAWING, line.text):  # a table's cells wrap side by side
            return words >= set(line.gist.split())
        return f" {line.gist} " in flowing

    return [line for line in lines if line.writer == "project" or not is_there(line)]


def _counterpart(gone: _Line, added: list[_Line]) -> str | None:
    """The first of the new lines that have the most in common with the one that is gone."""
    words = set(gone.text.split())
    best = max(added, key=lambda line: len(words.intersection(line.text.split())), default=None)
    return best.text if best else None


def _lesser_difference(old: list[_Line], new: list[_Line]) -> OutputDifference | None:
    """Of the project's own lines: the main thread's in order, and the others' in any."""
    for then, now in zip_longest(_own(old, is_main=True), _own(new, is_main=True)):
        if then != now:
            return OutputDifference(then, now, False)
    before, after = set(_own(old, is_main=False)), set(_own(new, is_main=False))
    if before == after:
        return None
    gone, added = min(before - after, default=None), min(after - before, default=None)
    return OutputDifference(gone, added, False)


def _own(lines: list[_Line], *, is_main: bool) -> list[str]:
    return [line.text for line in lines if line.writer == "project" and line.is_main == is_main]
