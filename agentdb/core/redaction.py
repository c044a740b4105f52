"""Secrets become stable placeholders before anything is written.

A secret is known by its shape (`sk-...`), by the name it goes under (`password`), or because it
has been seen before: in the environment, in a header, or under such a name.
"""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from agentdb.core.events import digest
from agentdb.core.values import TAG, encode, to_json

PLACEHOLDER = re.compile(r"\[secret:(env:[\w.-]+|[0-9a-f]{8})(:json|:json2|:url)?\]")

_NAMES = (
    r"api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d|passphrase|private[_-]?key"
    r"|(?:access|refresh|auth|api|bearer|session|security|bot|id)[_-]?token"
)
_SECRET_FIELD = re.compile(rf"(?:{_NAMES}|authorization|cookie|credentials?)$", re.I)
_SECRET_VARIABLE = re.compile(rf"(?:{_NAMES}|(?:^|_)(?:key|token|pass|pat))$", re.I)
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"  # also after an escape, for JSON held in a string

# Each pattern has words of which one must occur, since `in` is far quicker than a search.
_SHAPES: list[tuple[tuple[str, ...], str]] = [
    (("sk-",), rf"{_START}(sk-(?=[\w-]*[A-Z0-9])[\w-]{{20,}})"),
    (("k_live_", "k_test_"), rf"{_START}([sr]k_(?:live|test)_\w{{16,}})"),
    (("akia", "asia"), rf"{_START}((?:AKIA|ASIA)[A-Z0-9]{{16}})\b"),
    (("aiza",), rf"{_START}(AIza[\w-]{{30,}})"),
    (("xox",), rf"{_START}(xox[abeprs]-[\w-]{{10,}})"),
    (("ghp_", "gho_", "ghs_", "ghu_", "_pat_"), rf"{_START}((?:gh[posu]|github_pat)_\w{{30,}})"),
    (("hf_", "gsk_", "xai-", "glpat-"), rf"{_START}((?:hf_|gsk_|xai-|glpat-)[A-Za-z0-9]{{20,}})"),
    (("eyj",), rf"{_START}(eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]{{8,}})"),
    (
        ("private key",),
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\:,]*(?:-[\w\s+/=\\:,]+)*"
        r"(?:-----END [A-Z ]*PRIVATE KEY-----)?)",
    ),
    (("bearer ",), r"(?i:bearer) +((?=[\w.~+/=-]*\d)[\w.~+/=-]{16,})"),
    (("basic ",), r"(?i:authorization)\W{1,6}Basic +([A-Za-z0-9+/=]{8,})"),
    (("://",), r"://[^\s/:@\"'\\]{0,100}:([^\s/@\"'\\{}$]{1,200})@"),
    (("key=", "token=", "sig="), r"[?&](?:key|token|sig)=([\w.~%+-]{16,})"),
    (
        ("key", "secret", "pass", "token"),
        rf"(?i:{_NAMES})\\*[\"']?\s?[:=]\s?\\*[\"']([^\s\"'\\{{}}$]{{6,500}})\\*[\"']",
    ),
    (
        ("key", "secret", "pass", "token"),
        rf"(?i:{_NAMES})(?:=|: )((?=[\w.~%+/!@#*-]*\d)[\w.~%+/!@#*-]{{8,500}}=*)(?![\w(\[])",
    ),
]
_TRIGGERS = (
    *dict.fromkeys(word for words, _ in _SHAPES for word in words if not word.endswith("=")),
    *("sig=", "authorization", "cookie", "credential"),
)
_compiled = lru_cache(maxsize=None)(re.compile)


def _looks_generated(value: str) -> bool:
    """Whether a value can be replaced wherever it occurs. A word like `anything` cannot."""
    if len(value) < 8 or value.startswith("[secret:") or value.isdigit():
        return False
    return len(value) >= 16 or not (value.isalpha() and (value.islower() or value.istitle()))


class Redactor:
    def __init__(self, environment: Mapping[str, str] = {}, names: Iterable[str] = ()) -> None:
        self._names = {name.lower() for name in names}
        self._triggers = (*_TRIGGERS, *self._names)
        # Longest first, so that a secret inside another does not break it up. Replaced whole,
        # never changed, so that other threads can read it.
        self._known: dict[str, str] = {}
        self._originals: dict[str, str] = {}
        self._clean: set[str] = set()
        for name in sorted(environment):
            self.learn_variable(name, environment[name])

    def learn_variable(self, name: str, value: str) -> None:
        secret = _SECRET_VARIABLE.search(name) and _looks_generated(value)
        listed = value and name.lower() in self._names
        if (secret or listed) and PLACEHOLDER.fullmatch(f"[secret:env:{name}]"):
            self._remember(value, f"env:{name}")

    def learn(self, secret: str) -> str:
        """Treat this value as a secret from now on. Returns its placeholder."""
        if known := self._known.get(secret):
            return known
        label = digest(secret.encode(errors="surrogatepass"))[:8]
        if _looks_generated(secret):
            self._remember(secret, label)
        return f"[secret:{label}]"

    def learn_field(self, name: str, value: str) -> None:
        """Learn a header's or parameter's value, if its name says that it is a secret."""
        if self._is_secret(name, value) or (
            _SECRET_VARIABLE.search(name.replace("-", "_")) and "idempotency" not in name
        ):
            self.learn(value.split(" ", 1)[-1] if name.endswith("authorization") else value)

    def _remember(self, secret: str, label: str) -> None:
        once = json.dumps(secret)[1:-1]
        url = quote(secret, safe="", errors="surrogatepass")
        forms = {"": secret, ":json": once, ":json2": json.dumps(once)[1:-1], ":url": url}
        known = dict(self._known)
        for suffix, form in forms.items():
            self._originals[f"[secret:{label}{suffix}]"] = form
            known.setdefault(form, f"[secret:{label}{suffix}]")
        self._known = dict(sorted(known.items(), key=lambda item: -len(item[0])))
        self._clean = set()

    def _is_secret(self, name: str, value: str) -> bool:
        if not value or PLACEHOLDER.search(value):
            return False
        if name.lower() == "token":  # also the name of a piece of text, as in logprobs
            return len(value) >= 16 and " " not in value
        return name.lower() in self._names or _SECRET_FIELD.search(name) is not None

    def _suspect(self, text: str) -> bool:
        if text in self._clean:
            return False
        if any(map(text.lower().__contains__, self._triggers)) or any(
            map(text.__contains__, self._known)
        ):
            return True
        if len(text) < 80 and len(self._clean) < 5000:
            self._clean.add(text)
        return False

    def text(self, text: str) -> str:
        if len(text) < 6 or not self._suspect(text):
            return text
        for secret, placeholder in self._known.items():
            text = text.replace(secret, placeholder)
        lower = text.lower()
        for words, pattern in _SHAPES:
            if any(word in lower for word in words):
                text = _compiled(pattern).sub(self._replace, text)
        return text

    def _replace(self, match: re.Match[str]) -> str:
        if "[secret:" in match[0]:
            return match[0]
        start, end = (offset - match.start() for offset in match.span(1))
        return match[0][:start] + self.learn(match[1]) + match[0][end:]

    def tree(self, tree: Any) -> Any:
        """A JSON tree without its secrets."""
        if isinstance(tree, str):
            return self.text(tree)
        if isinstance(tree, list):
            return [self.tree(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if tree.get(TAG) == "dict":
            return {**tree, "items": [[self.tree(k), self._field(k, v)] for k, v in tree["items"]]}
        return {self.text(key): self._field(key, item) for key, item in tree.items()}

    def _field(self, name: Any, value: Any) -> Any:
        if isinstance(value, str) and isinstance(name, str) and self._is_secret(name, value):
            # `Bearer <a known key>` keeps the placeholder that the environment can restore.
            cleaned = self.text(value)
            return cleaned if cleaned != value else self.learn(value)
        return self.tree(value)

    def dump(self, value: Any) -> str:
        """Any Python value as the JSON text that the store keeps."""
        tree = encode(value, self.text)
        text = to_json(tree)
        if not self._suspect(text):
            return text
        known = self._known
        cleaned = self.tree(tree)
        # A secret learned late in the value may also stand earlier in it.
        return to_json(cleaned if self._known is known else self.tree(cleaned))

    def restore(self, text: str, *, in_json: bool = False) -> str:
        """Put back each secret that this process knows. `in_json` says that `text` is JSON."""
        if "[secret:" not in text:
            return text

        def original(match: re.Match[str]) -> str:
            secret = self._originals.get(match[0], match[0])
            return json.dumps(secret)[1:-1] if in_json else secret

        return PLACEHOLDER.sub(original, text)

    def hides(self, redacted: str, text: str) -> bool:
        """Whether `redacted` is `text` with secrets replaced that this process had not yet met."""
        pieces = PLACEHOLDER.split(self.restore(redacted))
        if len(pieces) == 1:
            return pieces[0] == self.restore(text)
        found = re.fullmatch("(.+?)".join(map(re.escape, pieces[::3])), self.restore(text), re.S)
        if not found:
            return False
        pairs = list(zip(pieces[1::3], found.groups(), strict=True))
        if not all(
            secret == f"[secret:{label}]" or digest(secret)[:8] == label for label, secret in pairs
        ):
            return False
        for _, secret in pairs:
            self.learn(secret)
        return True
