"""agentdb's messages, reworded for someone who has a marker and no command line."""

import re

_FORK = re.compile(r"\s*To [^:\n]*: agentdb fork \w+ --at \d+(, or )?")
_FLAG = re.compile(r"--(ignore|allow|rerun) (?:'(.*)'|([\w-]+(?:\.[\w-]+)*))")


def for_a_test(text: str) -> str:
    text = _FORK.sub(lambda found: "\nTo run it instead: " if found[1] else "", text)
    text = text.replace("with --tool MODULE:FUNC", "in the `tools` setting")
    return _FLAG.sub(lambda f: f"@pytest.mark.agentdb({f[1]}=[{f[2] or f[3]!r}])", text).strip()
