"""Watching a chat without taking part. Each begins with the `last` few, or all if that is 0."""

import time
from collections.abc import Iterator
from typing import Final

from agentdb.chat.chat import Chat
from agentdb.chat.log import interleaved, read_log
from agentdb.chat.transcript import Item, Transcript
from agentdb.store.reading import latest_seq

POLL_SECONDS: Final = 0.1


def log_lines(chat: Chat, last: int, follow: bool) -> Iterator[str]:
    offset = 0
    for _ in _polls(chat, follow):
        lines, offset = read_log(chat.folder, offset, replies=True)
        yield from (line.fields["text"] for line in lines[-last:])
        last = 0


def events(chat: Chat, last: int, logs: bool, follow: bool) -> Iterator[Item]:
    """While following, a tool call comes when it has ended."""
    run_id, seq, offset, seen = chat.state().run_id, 0, 0, None
    for is_last in _polls(chat, follow):
        items, lines = list[Item](), list[Item]()
        newest = latest_seq(chat.store, run_id)
        if newest != seen or is_last:
            chat.store.mark_crashed()
            transcript = Transcript(chat.store, run_id, seq)
            seq, seen = transcript.seq, newest
            items = [item for item in transcript.items if not (follow and item.is_running)]
        if logs:
            lines, offset = read_log(chat.folder, offset)
        yield from interleaved(items, lines)[-last:]
        last = 0


def _polls(chat: Chat, follow: bool) -> Iterator[bool]:
    """Once, or until the chat has ended or been replaced. Each says whether it is the last."""
    run_id = chat.state().run_id
    while follow and chat.folder.is_alive() and chat.state().run_id == run_id:
        yield False
        time.sleep(POLL_SECONDS)
    yield True
