"""Hints, problems and details, in LSP's shapes."""

import re
from collections.abc import Collection, Sequence

from lsprotocol import types

from agentdb.analysis.annotations.details import Section
from agentdb.analysis.annotations.history import cut
from agentdb.analysis.annotations.page import Annotations
from agentdb_lsp.documents import Document

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "information": types.DiagnosticSeverity.Information,
}


def inlay_hints(
    document: Document, found: Annotations, within: types.Range, kinds: Collection[str]
) -> list[types.InlayHint]:
    """One to a line, as editors differ in how they order and space several in one place."""
    result = []
    for line, hints in found.hints.items():
        if within.start.line <= line - 1 <= within.end.line and (
            label := " │ ".join(hint.text for hint in hints if hint.kind in kinds)
        ):
            end = document.end_of(line)
            result.append(types.InlayHint(end, label, padding_left=True, data=document.uri))
    return result


def diagnostics(document: Document, found: Annotations) -> list[types.Diagnostic]:
    return [
        types.Diagnostic(
            document.range_of(problem.line),
            problem.message,
            _SEVERITIES[problem.severity],
            code=problem.code,
            source="agentdb",
        )
        for problem in found.problems
    ]


def markup(sections: Sequence[Section], *, markdown: bool) -> types.MarkupContent:
    if markdown:
        text = "\n\n".join(map(_markdown, sections))
        return types.MarkupContent(types.MarkupKind.Markdown, text)
    text = "\n\n".join(f"{cut(section.title, 200)}\n{section.body}" for section in sections)
    return types.MarkupContent(types.MarkupKind.PlainText, text)


def _markdown(section: Section) -> str:
    """Recorded text goes only inside code, between more backticks than it has itself."""
    title = cut(section.title, 200)
    if not re.fullmatch(r"(?:[^\W_]|[ ,]|: |(?<=[^\W_])_(?=[^\W_]))+", title):
        ticks = _backticks(title, 1)
        title = f"{ticks} {title} {ticks}"
    fence = _backticks(section.body, 3)
    return f"**{title}**\n{fence}{section.language}\n{section.body}\n{fence}"


def _backticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
