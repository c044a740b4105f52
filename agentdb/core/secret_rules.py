"""What counts as a secret: a value of a known shape, or one that goes under a telling name.

`secret_contexts.py` adds those in command lines, connection strings and pairs.

A false hit changes what a replay returns, so a name with an everyday meaning (`cookie`, `token`)
counts only when its value looks the part too. Every pattern here must stay linear in its text.
"""

import re
import string
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Final

from agentdb.core import secret_contexts
from agentdb.core.secret_names import (
    Span,
    compiled,
    kind_of,
    looks_random,
    names_a_setting,
    stands_in,
)
from agentdb.core.words import Words

LONGEST: Final = 16_384  # of a secret that is found in running text

_SCHEME = re.compile(r"(?:bearer|basic|token|digest|bot|key|api-?key) +(?=\S)", re.I)
_A_FOLDER = re.compile(r"(?i)_?(?:last|old|cur|prev|saved|orig|start)|\S* (?:[/~.]|[a-z]:\\)")
_SLUG = re.compile(r"(?:[a-z]{1,14}|\d{1,4})(?:[-_](?:[a-z]{1,14}|\d{1,4}))*")
_IDENTIFIER = re.compile(r"_?[A-Za-z]+\d{0,3}(?:[._]+[A-Za-z]+\d{0,3})+")

_BREAK = r"(?:\s|\\{1,4}[nr])"
_PEM = r"[A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"


def is_distinctive(value: str) -> bool:
    """Whether a value can be replaced wherever it occurs. A word like `anything` cannot."""
    if len(value) < 8 or (value.isdigit() and len(value) < 16):
        return False
    is_like_a_word = value.isalpha() and (value.islower() or value.istitle())
    return len(value) >= 16 or not is_like_a_word


def _word(prefix: str, rest: str) -> str:
    """A pattern for the start of a word, which may also follow a JSON or URL escape."""
    # The prefix comes first and looks behind itself, so that the search can skip ahead to it.
    escapes = (rf"(?<={e}{prefix})" for e in (r"\\[nrt]", r"\\u[0-9a-f]{4}", "%[0-9A-F]{2}"))
    return rf"({prefix}(?:(?<![\w-]{prefix})|{'|'.join(escapes)}){rest})"


# Each pattern has words of which one must occur, since `in` is far quicker than a search.
_SHAPES: list[tuple[tuple[str, ...], str]] = [
    (
        ("private key",),
        rf"(-----BEGIN {_PEM}(?=(?:{_BREAK}|[\"']){{0,80}}(?:[A-Za-z0-9+/]{{7}}|Proc-Type))"
        rf"(?:(?:[^-]|-(?!-)){{1,{LONGEST}}}-----END {_PEM}"
        rf"|(?:{_BREAK}{{1,80}}[A-Za-z0-9+/=]{{16,}}){{1,300}}))",  # one that was cut short
    ),
    (("sk-",), _word("sk-", r"[\w-]{20,}")),
    (("k_live_", "k_test_"), _word("[sr]k_", r"(?:live|test)_\w{16,}")),
    (("akia", "asia"), _word("A[KS]IA", r"[A-Z0-9]{16}\b")),
    # After a plus or a slash, this one turns up by chance in base64.
    (("aiza",), _word("AIza", r"(?:(?<![+/]AIza)|(?=Sy))[\w-]{30,}")),
    (("xox",), _word("xox", r"[abeprs]-[\w-]{10,}")),
    (("ghp_", "gho_", "ghs_", "ghu_"), _word("gh[posu]_", r"\w{30,}")),
    (("_pat_",), _word("github_pat_", r"\w{30,}")),
    (("hf_",), _word("hf_", r"[A-Za-z0-9]{30,}")),
    (("gsk_", "xai-"), _word("(?:gsk_|xai-)", r"[A-Za-z0-9]{30,}")),
    (("glpat-",), _word("glpat-", r"[\w-]{20,}")),
    (("eyj",), _word("eyJ", r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}")),
    (("bearer ",), r"(?i:bearer) +((?=[\w.~+/=-]*\d)[\w.~+/=-]{15,}[\w/=])"),
    (
        ("authorization",),
        r"(?i:authorization)\W{1,6}(?:Basic|Bearer|Token) +(?![A-Z]?[a-z]+\b(?![.~+/=-]\w))"
        r"([\w.~+/=-]{7,}[\w/=])",
    ),
    (("cookie",), r"(?i:cookie): ([\w.-]{1,100}=[^\s\"'\\;]{8,}(?:; [^\s\"'\\;]+){0,100})"),
    (("@",), r"://[^\s/:@\"'\\]{0,100}:(?!\d+[?#,;)])([^\s/\"'\\]{1,200})@"),
    (("key", "token", "sig="), r"[?&](?:key|token|sig)=((?=[\w.~%+-]*[\dA-Z])[\w.~%+-]{16,})"),
]
_BY_WORD = [(word, pattern) for words, pattern in _SHAPES for word in words]
_NAME_WORDS = ("key", "secret", "pass", "pwd", "token", "authorization", "cookie", "credential")
# These are common in prose, where they are not followed by a value.
_EVERYDAY = ("key", "secret", "pass", "pwd", "token")
_NAMES_A_VALUE = r"""(?:w(?:or)?d|phrase|code)?(?:[\\"'\] ]{0,8}[:=]|\\{0,3}["'],|"\})"""
_NAME_ENDS = (
    r"key|secret|pass(?:w(?:or)?d|phrase|code)?|pwd|token|authorization|cookie|credentials?"
)
_NAME_LETTERS = string.ascii_letters + string.digits + "_-"
# From the end of a name to the start of its value, in JSON (escaped or not), code, YAML or .env.
_ASSIGNS = (
    r"(?P<closed>\\{0,3}[\"']\]?)?(?:: ?str)?(?P<sign> {0,3}[:=] {0,3})"
    r"(?:b?(?P<escapes>\\{0,3})(?P<quote>[\"'])|(?=[^\s\"'\\]{8}))"
)
_BARE = r"[^\s\"'`\\&;,:=()\[\]{}<>]{8,500}+={0,2}(?![\w(\[])"


class Rules:
    def __init__(self, names: Iterable[str] = ()) -> None:
        """`names` are more names whose values are always secret."""
        self._listed = {name.lower() for name in names if name}
        words = (*_NAME_WORDS, *(word for word, _ in _BY_WORD))
        self._triggers = Words(sorted({*words}.difference(_EVERYDAY) | self._listed))
        self._name_words = (*_NAME_WORDS, *self._listed)
        ends = "|".join((*map(re.escape, sorted(self._listed)), _NAME_ENDS))
        self._assignment = rf"(?P<end>(?i:{ends})){_ASSIGNS}"

    def may_hold(self, text: str) -> bool:
        """A quick test, which any text with a secret passes, as does JSON with a secret field."""
        lower = text.lower()
        if self._triggers.any_in(lower):
            return True
        # Every value of every step comes here, and a loop is much quicker than `any`.
        for word in _EVERYDAY:
            if word in lower and compiled(word + _NAMES_A_VALUE).search(lower):
                return True
        return secret_contexts.may_hold(lower)

    def in_variable(self, name: str, value: str) -> bool:
        """Whether an environment variable holds a secret."""
        if name.lower() in self._listed:
            return len(value) >= 4  # anything shorter is part of too many other words
        name = name.rstrip("_0123456789")
        if name == "PWD":
            return False
        return (bool(kind_of(name)) or names_a_setting(name)) and is_distinctive(value)

    def in_header(self, name: str, value: str) -> int | None:
        """Like `in_field`, for a request's header or query parameter."""
        start = self.in_field(name, value)
        if start is None and (name == "key" or ("-" in name and names_a_setting(name))):
            return 0 if looks_random(value) else None
        return start

    def in_field(self, name: str, value: str) -> int | None:
        """Where the secret starts in a named value, if it holds one."""
        if not value or len(name) > 200:
            return None
        if name.lower() in self._listed:
            return 0
        if (kind := kind_of(name)) is None:
            return None
        start = 0
        if kind in ("always", "passcode"):
            secret = True
        elif kind == "authorization":
            scheme = _SCHEME.match(value)
            start = scheme.end() if scheme else 0
            is_credential = " " not in value[start:] or "=" in value
            secret = is_credential if scheme else looks_random(value)
        elif kind == "cookie":
            secret = "=" in value.partition(" ")[0] or looks_random(value)
        elif kind == "token":  # also a piece of text, as in logprobs
            secret = looks_random(value)
        elif kind == "pwd":  # also the working directory
            secret = " " not in value and not _A_FOLDER.match(f"{name} {value}")
        else:
            secret = " " not in value and is_distinctive(value)
        return start if secret and not stands_in(value[start:]) else None

    def in_list(self, words: list[str]) -> dict[int, Span]:
        """Where the secrets are in a command's arguments, or in a name and its value, by index."""
        if len(words) == 2:
            start = secret_contexts.in_pair(words[0], words[1], self.in_field)
            if start is not None:
                return {1: (start, len(words[1]))}
        has_options = any(word[:1] == "-" for word in words)
        return secret_contexts.in_words(words) if has_options else {}

    def in_named_value(self, name: str, value: str) -> int | None:
        """Like `in_field`, for a name that is itself a value: {"name": ..., "value": ...}."""
        return secret_contexts.in_named_value(name, value, self.in_field)

    def in_text(self, text: str) -> list[Span]:
        """Where the secrets in running text are, in order. They may overlap."""
        lower, spans = text.lower(), list[Span]()
        for pattern in {pattern for word, pattern in _BY_WORD if word in lower}:
            found = compiled(pattern).finditer(text)
            spans += (match.span(1) for match in found if not _is_ordinary_text(match))
        if any(map(lower.__contains__, self._name_words)):
            spans += self._assigned(text)
        spans += secret_contexts.in_text(text, lower, self.in_field, self._name_words)
        return sorted(spans, key=lambda span: (span[0], -span[1]))

    def _assigned(self, text: str) -> Iterator[Span]:
        """Yield the secrets that are given to a telling name, as in `api_key = "..."`."""
        for match in compiled(self._assignment).finditer(text):
            name = _name_before(text, match)
            setting = name.isupper() and names_a_setting(name)
            if not (setting or kind_of(name) or name.lower() in self._listed):
                continue
            pattern = _quoted(match["quote"], len(match["escapes"])) if match["quote"] else _BARE
            found = compiled(pattern).match(text, match.end())
            if not found:
                continue
            value = found[0] if match["quote"] else found[0].rstrip(".")
            if name.lower() not in self._listed and not _is_literal(name, value, match):
                continue
            start = self.in_field(name, value)
            if start is not None or (setting and looks_random(value)):
                yield match.end() + (start or 0), match.end() + len(value)


def _is_ordinary_text(shape: re.Match[str]) -> bool:
    """Whether what has a secret's shape is a template, or words: `sk-learn-tutorial-for-2024`."""
    value = shape[1]
    if shape[0].startswith("://"):
        return stands_in(value)
    return stands_in(value) or (len(value) < 200 and _SLUG.fullmatch(value) is not None)


def _name_before(text: str, match: re.Match[str]) -> str:
    before = text[max(match.start() - 60, 0) : match.start()]
    rest = before.rstrip(_NAME_LETTERS)
    start = len(rest)
    if rest.endswith("\\"):  # the first letter belongs to an escape, such as \n
        start += 1
    return before[start:].lstrip("-") + match["end"]


@cache
def _quoted(quote: str, escapes: int) -> str:
    """The inside of a string whose own quotes have so many backslashes before them."""
    plain, inner = rf"[^\\{quote}\n]", 2 * escapes + 1
    unit = rf"{plain}|\\{{{inner + 1}}}|\\{{{inner}}}{quote}|\\{{1,{inner}}}{plain}"
    return rf"(?:{unit}){{1,{LONGEST}}}(?=\\{{{escapes}}}{quote})"


def _is_literal(name: str, value: str, assignment: re.Match[str]) -> bool:
    """Whether what follows a name is its value, rather than code or the rest of a sentence."""
    if assignment["quote"]:
        # In `input("Password: ")`, the quote ends a string.
        return bool(assignment["closed"]) or (len(value) >= 6 and value[0] not in " ,)+.]%;:}")
    sign = assignment["sign"]
    if name.isupper() and sign == "=":  # a line of a .env file
        return is_distinctive(value) and not ("." in value and _IDENTIFIER.fullmatch(value))
    shortest = 8 if sign == "=" or kind_of(name) == "always" else 16
    return sign != ":" and looks_random(value, shortest) and not _IDENTIFIER.fullmatch(value)
