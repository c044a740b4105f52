"""What the name of a field, variable, option or prompt says of its value, and how values look.

These are the small judgements that secret_rules.py and secret_contexts.py are made of. Names are
compared in snake case, so `apiKey`, `API-KEY` and `api_key` are one name.
"""

import re
from functools import cache, lru_cache

Span = tuple[int, int]

# Matched against a name in snake case.
_ALWAYS = re.compile(
    r"(?:api_?key|secret_?(?:access_?)?key|private_?key|passw(?:or)?d|passphrase"
    r"|(?:client|app|api)_?secret|(?:access|refresh|auth|api|bearer|session|security)_?token"
    r"|(?:^|_)(?:id|bot)_?token)$"
)
_PERHAPS = re.compile(r"(?:^|_)(secret|credentials?|authorization|cookie|pwd|passcode)$|^(token)$")
_IN_SETTINGS = re.compile(r"(?:^|_)(?:key|token|pass|pat)$|_pwd$")
_HARMLESS = re.compile(
    r"(?:^|_)(?:page|next|continuation|cursor|sync|idempotency|websocket|public|cache|sort"
    r"|partition|routing|foreign|eos|bos|pad|stop|start|starting)_(?:key|token)$"
)
_OF_A_PASSWORD = re.compile(r"(?:^|_)(?:pass(?:code|in|out)?|storepass|pwd?|secret|token|pin|otp)$")
# What is written where a secret would go: ${KEY}, <password>, %s, ****, YOUR_API_KEY, "required".
_STAND_IN = re.compile(
    r"\$?\{.*\}|<.*>|\$[A-Z_]+|%(?:\(\w+\))?s|[*.xX…•\s]+|[A-Z]+(?:_[A-Z]+)+"
    r"|(?i:yes|no|true|false|none|null|required|optional|str|string|password|\[?redacted\]?)"
)
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")  # what `token` means on a blockchain

_ASKS_FOR_A_SECRET = (
    r"(?i)pass ?(?:word|phrase|code|wort)|passwd|kennwort|contraseña|mot de passe|senha|密码|пароль"
    r"|(?<![a-z])(?:pwd|pin|otp|totp|2fa|mfa|cv[vc]|secret|token|pass\W*$)(?![a-z])"
    r"|(?:api|access|private|licen[cs]e|openai|anthropic)[ _-]?key"
    r"|(?:one.time|verification|security|auth\w*|recovery) code"
)
_ASKS_YES_OR_NO = r"(?i)\by(?:es)? ?/ ?no?\b"


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    # With ASCII, a key that follows a Chinese word without a space still starts a word.
    return re.compile(pattern, re.ASCII)


@lru_cache(maxsize=4096)
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


@lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    """Return "always" for a sure name of a secret, the telling word of a doubtful one, or None."""
    if _ALWAYS.search(_snake(name)):
        return "always"
    if name.isupper() and name.endswith("_PASS"):  # as a variable is named
        return "secret"
    found = _PERHAPS.search(_snake(name))
    return found and (found[1] or found[2])


def names_a_setting(name: str) -> bool:
    """Whether a variable or header of this name tends to hold a key, though a field would not."""
    return bool(_IN_SETTINGS.search(_snake(name))) and not _HARMLESS.search(_snake(name))


def looks_random(value: str, shortest: int = 16) -> bool:
    """Return whether a long value mixes letters with digits, or both cases about evenly."""
    if len(value) < shortest or " " in value or _ADDRESS.fullmatch(value):
        return False
    sample = value[:100]
    upper, lower = sum(map(str.isupper, sample)), sum(map(str.islower, sample))
    if any(map(str.isdigit, sample)):
        return upper + lower > 0
    return len(value) >= 16 and 4 * min(upper, lower) >= len(sample)


def stands_in(value: str) -> bool:
    """Return whether a value only stands where a secret would go, as `${KEY}` does.

    A field's name counts too, as in `FIELD_PRIVATE_KEY = "private_key"`.
    """
    return len(value) < 100 and bool(_STAND_IN.fullmatch(value) or _ALWAYS.fullmatch(value.lower()))


def names_a_password(name: str) -> bool:
    """Whether an option or variable of this name holds a secret, however plain its value is."""
    snake = _snake(name)
    is_named = _ALWAYS.search(snake) or _OF_A_PASSWORD.search(snake)
    return bool(is_named) and not _HARMLESS.search(snake)


def asks_for_a_secret(prompt: str) -> bool:
    """Only the last sentence counts, as a chat's prompt may be the agent's whole reply."""
    sentences = re.split(r"\n|(?<=[.!?]) +(?=[A-Z])", prompt[-400:])
    last = next((each for each in reversed(sentences) if re.search(r"\w\w", each)), "")
    return bool(re.search(_ASKS_FOR_A_SECRET, last)) and not re.search(_ASKS_YES_OR_NO, last)
