"""For commands that clean or copy a store: the spans of `serve` that are not in it yet."""

from contextlib import suppress

from agentdb.core.errors import StoreError
from agentdb.core.text import count
from agentdb.core.wording import command
from agentdb.render.output import remark
from agentdb.server.inbox import spans_waiting
from agentdb.store.store import Store


def mention_waiting_spans(store: Store) -> None:
    with suppress(StoreError):  # as when the folder is read-only
        if waiting := spans_waiting(store.path):
            remark(
                f"This leaves out {count(waiting, 'span')} that `serve` holds for unfinished "
                f"traces. `{command('serve', '--flush')}` makes runs of them."
            )
