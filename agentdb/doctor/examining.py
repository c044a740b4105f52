"""Making every check of `agentdb doctor`."""

from concurrent.futures import ThreadPoolExecutor

from agentdb.doctor import editors, hooks, store, surroundings
from agentdb.doctor.finding import Finding


def examine(db: str | None = None, *, frameworks: bool = False) -> dict[str, list[Finding]]:
    """The findings by topic. Frameworks take seconds to import, so are tried only if asked for."""
    with ThreadPoolExecutor() as pool:  # these two wait for other processes
        capture = pool.submit(hooks.examine, frameworks)
        editor = pool.submit(editors.examine)
        return {
            "store": store.examine(db),
            "settings": [surroundings.settings()],
            "capture": capture.result(),
            "attaching": [surroundings.attaching()],
            "extras": surroundings.extras(),
            "editor": editor.result(),
        }
