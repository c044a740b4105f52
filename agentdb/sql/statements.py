"""Finding the semicolons and parameters in SQL, outside its strings and comments."""

import re

_COMMENT = r"--[^\n]*|/\*.*?\*/"
# What is left open runs to the end of the text.
_TOKEN = re.compile(
    _COMMENT + r"""|/\*.*|'[^']*'?|"[^"]*"?|\$(\w*)\$.*?(?:\$\1\$|\Z)|\$(?P<name>[^\W\d]\w*)|;""",
    re.DOTALL,
)


def is_blank(sql: str) -> bool:
    return not re.sub(_COMMENT, "", sql, flags=re.DOTALL).strip()


def split(sql: str) -> tuple[list[str], str]:
    """The statements that a semicolon ends, and the unfinished one after them, if any."""
    statements, start = [], 0
    for token in _TOKEN.finditer(sql):
        if token[0] == ";":
            statements.append(sql[start : token.start()])
            start = token.end()
    rest = sql[start:]
    return [each.strip() for each in statements if not is_blank(each)], (
        "" if is_blank(rest) else rest
    )


def parameter_names(sql: str) -> list[str]:
    """Each `$name`, once."""
    return list(dict.fromkeys(token["name"] for token in _TOKEN.finditer(sql) if token["name"]))
