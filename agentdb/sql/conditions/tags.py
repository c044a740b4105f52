"""A test of a tag. A tag's value is text, which is compared as a number if both sides are one."""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Final, NamedTuple

from agentdb.core.errors import BadInput
from agentdb.sql.conditions.tokens import TAG, is_quoted, unquoted

_COMPARISONS: Final[dict[str, Callable[[Any, Any], bool]]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NUMBER: Final = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
# Without quotes, these are more likely a second test, a slip or a lost value than part of one.
_DOUBTFUL: Final = re.compile(r"""(?i)[,;&|"‘’“”]|tag:|^['=<>]|^(?:and|or|not|)$""")


class TagTest(NamedTuple):
    key: str
    sign: str | None  # None asks only whether a run has the tag
    wanted: str
    is_text: bool  # it was quoted, so 007 is not 7

    @classmethod
    def parse(cls, text: str) -> "TagTest":
        found = TAG.fullmatch(text)
        assert found
        key, sign, wanted = found["key"], found["sign"], found["value"] or ""
        if not key:
            raise BadInput(f"`{text}` names no tag.")
        is_text = is_quoted(wanted)
        if sign and not is_text and _DOUBTFUL.search(wanted):
            raise BadInput(
                f"the value in `{text}` is missing or unclear.",
                "Join tests with `and` or `or`, and put such a value in single quotes.",
            )
        key = unquoted(key) if is_quoted(key) else key
        return cls(key, sign, unquoted(wanted) if is_text else wanted, is_text)

    def passed_by(self, values: Mapping[str, str]) -> list[str]:
        """The runs that pass, given the value of each run that has the tag."""
        if self.sign is None:
            return list(values)
        compare = _COMPARISONS[self.sign]
        are_numbers = values and all(map(NUMBER.fullmatch, values.values()))
        if are_numbers and not self._is_number and not self.is_text and compare is not operator.eq:
            raise BadInput(f"the tag {self.key!r} holds numbers, and {self.wanted!r} is not one.")
        return [run_id for run_id, value in values.items() if self._holds(compare, value)]

    @property
    def _is_number(self) -> bool:
        return not self.is_text and NUMBER.fullmatch(self.wanted) is not None

    def _holds(self, compare: Callable[[Any, Any], bool], value: str) -> bool:
        if not self.is_text and self.wanted.lower() in ("true", "false"):
            return compare(value.lower(), self.wanted.lower())
        if not self._is_number:
            return compare(value, self.wanted)
        if NUMBER.fullmatch(value):
            return compare(Decimal(value), Decimal(self.wanted))  # exact: an id may be all digits
        return compare is operator.ne  # a word is neither more nor less than a number
