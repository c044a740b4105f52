"""Getting what was removed from a store out of every one of its files."""

from collections.abc import Callable

from agentdb.sql.cache import drop_cache
from agentdb.store.rewrite import Rewrite, compact, rewriting
from agentdb.store.store import Store
from agentdb.workspace.baseline import drop_baselines


def erase(store: Store, change: Callable[[Rewrite], object] | None = None) -> str | None:
    """Returns why old bytes remain, if they do. With no `change`, finishes an earlier attempt."""
    if change:
        with rewriting(store) as rewrite:
            change(rewrite)
            drop_cache(store.path)  # in case this process is killed just after the commit
    obstacle = compact(store)
    drop_cache(store.path)  # a query may have filled it from before the commit
    drop_baselines()  # copies of the project's files, in which a removed secret may still be
    return obstacle
