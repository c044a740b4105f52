"""What is secret in material that can be read more than once, and what sort each secret is."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from agentdb.core.errors import BadInput
from agentdb.core.redaction import PLACEHOLDER, Redactor, forms_of
from agentdb.core.secret_labels import current, is_foreign, label_of, with_current_labels
from agentdb.core.secret_rules import is_distinctive
from agentdb.core.secret_search import candidates
from agentdb.core.values import TAG

SHORTEST: Final = 4  # anything shorter is part of too many other words
_LATE: Final = "a secret that is redacted elsewhere"
_MOST_TRIED: Final = 500_000
_TELLING_START: Final = 12  # characters of a secret that a preview has cut short

_SORTS: Final = {
    "-----BEGIN": "a private key",
    "sk-ant-": "an Anthropic key",
    "sk-": "an OpenAI-style key",
    "[sr]k_(live|test)_": "a Stripe key",
    "A[KS]IA": "an AWS key",
    "AIza": "a Google key",
    "xox": "a Slack token",
    "gh[posu]_|github_pat_": "a GitHub token",
    "glpat-": "a GitLab token",
    "hf_": "a Hugging Face token",
    "eyJ": "a JWT",
}


@dataclass(frozen=True)
class Finding:
    """It says nothing of the secret's text, length or hash."""

    secret: int  # equal for findings of the same secret
    sort: str
    field: str | None
    run_id: str | None = None
    step: int | None = None
    file: str | None = None
    line: int | None = None


class Finder(Redactor):
    """A redactor that forgets nothing, and says what it has replaced."""

    def __init__(self, environment: Mapping[str, str], names: Iterable[str] = ()) -> None:
        self._sorts: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._met: set[str] = set()  # the labels of placeholders that were already there
        self._ever_met: set[str] = set()
        self._sought: set[str] = set()
        self._tried: set[str] = set()  # the pieces of text that are none of those sought
        # Whether an old recording's labels, which would confirm a guess, give way to keyed ones.
        self.updates_labels = False
        super().__init__(environment, names)

    def name(self, secret: str, origin: str) -> None:
        """Look for this everywhere, however ordinary it looks."""
        if len(secret) < SHORTEST:
            raise BadInput(
                f"The secret from {origin} has fewer than {SHORTEST} characters.",
                "It would be found inside too many other words.",
            )
        if secret not in self._variables:
            # By its hash, not by a variable's name, so that a replay knows it without being told.
            self.learn(secret)
            self._variables.update(forms_of(secret, label_of(secret)))
            self._look_out_for(secret)
            self._sorts[label_of(secret)] = f"the secret from {origin}"

    def learn(self, secret: str) -> str:
        placeholder = super().learn(secret)
        self._variables.update(self._watched)  # from where nothing is forgotten
        self._watched.clear()
        shapes = (sort for start, sort in _SORTS.items() if re.match(start, secret))
        self._sorts.setdefault(label_of(secret), next(shapes, "a password, key or token"))
        return placeholder

    def learn_late(self, secret: str) -> None:
        """The recorder has said that a run holds this in clear."""
        if "[secret:" not in secret and secret not in self._hidden:
            self._sorts.setdefault(label_of(secret), _LATE)
            self.learn_hidden(secret)

    def study(
        self,
        clean_all: Callable[[], Iterable[object]],
        *,
        by_label: bool = True,
        widely: bool = False,
    ) -> None:
        """Learn the secrets of some material, since one may stand bare before it is named.

        A secret that the recorder learned late is nowhere named. With `by_label`, the hash in its
        placeholder tells it among the words that were written earlier, which is slow. With
        `widely`, so do the placeholders of all that was studied before.
        """
        self._met = set()
        for _ in clean_all():
            pass
        self._ever_met |= self._met
        if not by_label:
            return
        met = self._ever_met if widely else self._met
        hashes = (label for label in met if ":" not in label and not is_foreign(label))
        self._sought = set(map(current, hashes)) - self._sorts.keys()
        for _ in clean_all() if self._sought else ():
            if not self._sought:
                break
        self._sought, self._tried = set(), set()

    def text(self, text: str) -> str:
        if "[secret:" in text:
            self._met.update(found[1] for found in PLACEHOLDER.finditer(text))
            text = with_current_labels(text) if self.updates_labels else text
        if self._sought and len(text) >= 8:
            self._recognise(text)
        text = super().text(text)
        return self._without_cut_secrets(text) if "…" in text else text

    def _recognise(self, text: str) -> None:
        if len(self._tried) > _MOST_TRIED:
            self._tried.clear()
        words = set(candidates(text)) - self._tried
        self._tried |= words
        for word in filter(is_distinctive, words):
            label = label_of(word)
            if label in self._sought:
                self._sought.discard(label)
                self._sorts[label] = _LATE
                self.learn(word)

    def _without_cut_secrets(self, text: str) -> str:
        *cut, last = text.split("…")
        for form, placeholder in self._variables.items():
            for index, part in enumerate(cut if len(form) > _TELLING_START else ()):
                start = part.rfind(form[:_TELLING_START])
                if start >= 0 and form.startswith(part[start:]):
                    cut[index] = part[:start] + placeholder
        return "…".join((*cut, last))

    def _walk(self, tree: Any, name: Any = None) -> Any:
        if type(tree) is int and 10**5 <= tree < 10**40:  # a smaller one may be a count
            return self._variables.get(str(tree), tree)
        if isinstance(tree, dict) and TAG in tree and isinstance(tree.get("base64"), str):
            with suppress(ValueError):
                data = base64.b64decode(tree["base64"], validate=True)
                if (cleaned := self.binary(data)) != data:
                    return {**tree, "base64": base64.b64encode(cleaned).decode()}
        return super()._walk(tree, name)

    def binary(self, data: bytes) -> bytes:
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def count_replaced(self) -> int:
        """How many secrets `findings` has told of. A label that was only updated is none."""
        return sum(label in self._sorts or ":" in label for label in self._numbers)

    def findings(self, before: Any, after: Any, path: str = "", **where: Any) -> list[Finding]:
        """What was replaced to make one tree of the other."""
        found: dict[Finding, None] = {}
        for field, placeholder in replacements(before, after, path):
            label = placeholder[1]
            number = self._numbers.setdefault(label, len(self._numbers) + 1)
            sort = self._sorts.get(label) or f"the value of ${label.removeprefix('env:')}"
            found[Finding(number, sort, field or None, **where)] = None
        return list(found)


def replacements(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, re.Match[str]]]:
    """Each placeholder that is new, with its field. The path is made of cleaned keys."""
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict) and len(before) == len(after):
        for (old_key, old), (key, new) in zip(before.items(), after.items(), strict=True):
            if key == "base64" and TAG in after and old != new:
                old, new = base64.b64decode(old), base64.b64decode(new)
            yield from replacements(old_key, key, path)
            shown = PLACEHOLDER.sub("[secret]", key)
            yield from replacements(old, new, f"{path}.{shown}" if path else shown)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from replacements(old, new, f"{path}[{index}]")
    else:
        earlier = Counter(found[0] for found in PLACEHOLDER.finditer(str(before)))
        for found in PLACEHOLDER.finditer(str(after)):
            earlier[found[0]] -= 1
            if earlier[found[0]] < 0:
                yield path, found
