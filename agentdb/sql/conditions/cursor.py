"""A place among the tokens of a condition."""

from agentdb.core.errors import BadInput
from agentdb.sql.conditions.tokens import Token, tokens_of, unquoted

QUERY_OPENINGS = ("select", "with", "values")


class Cursor:
    def __init__(self, text: str) -> None:
        self._text = text
        self.tokens = list(tokens_of(text))
        self.at = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    @property
    def previous(self) -> Token:
        return self.tokens[self.at - 1]

    def sees(self, *words: str) -> bool:
        return self.next.text.lower() in words

    def take(self, *words: str) -> str | None:
        """Move past the next token if it is one of these, and return it in lower case."""
        if not self.sees(*words):
            return None
        self.at += 1
        return self.previous.text.lower()

    def expect(self, word: str) -> None:
        if not self.take(word):
            raise self.unexpected()

    def name(self) -> str:
        token = self.next
        if token.kind not in ("word", "name") or self.sees(*QUERY_OPENINGS, "where"):
            raise self.unexpected()
        self.at += 1
        return unquoted(token.text) if token.kind == "name" else token.text

    def skip_to(self, *words: str) -> None:
        """Move to the next of these words, or to the closing parenthesis of this level."""
        depth = 0
        while depth or not self.sees(*words, ")"):
            if self.next.kind in ("end", "tag", "stray"):
                raise self.unexpected()
            depth += self.sees("(") - self.sees(")")
            self.at += 1

    def source_since(self, first: Token) -> str:
        return self._text[first.start : self.next.start].strip()

    def unexpected(self) -> BadInput:
        if self.next.kind == "end":
            return BadInput("it ends too soon.")
        return BadInput(
            f"`{self.next.text}` is not expected at character {self.next.start + 1}.",
            "Join tests with `and` or `or`, and put a value that has spaces in single quotes.",
        )
