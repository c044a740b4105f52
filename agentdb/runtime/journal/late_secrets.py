"""Noting the secrets that were written before the run showed them to be secrets.

Events cannot be changed while a run goes on. So at its end each such secret gets an event of its
own, which tells `export`, `push` and `redact` exactly what to look for. One more event,
with no value, says that there are no others. These events are local.
"""

from contextlib import suppress
from typing import Final

from agentdb.core.errors import StoreError
from agentdb.core.records.runs import LateSecret
from agentdb.core.redaction import forms_of
from agentdb.core.text import count
from agentdb.core.values import encode, to_json
from agentdb.core.wording import command
from agentdb.runtime.journal.journal import Journal
from agentdb.store.reading import texts_of
from agentdb.system.remarks import say

# A secret is left to `scan` if a run has more than this many, as each costs a pass over the run.
MOST_SOUGHT: Final = 32


def note(journal: Journal, *, aloud: bool) -> None:
    store, secrets = journal.store, journal.redactor.met_in_the_run()
    if store is None or not secrets:
        return
    chosen = filter(journal.redactor.looks_for, secrets[:MOST_SOUGHT])
    sought = {form: secret for secret in chosen for form in forms_of(secret, "")}
    events = []
    late: dict[str, None] = {}
    with suppress(StoreError), store.transaction("DEFERRED"):
        for text in texts_of(store, journal.run.id) if sought else ():
            for form in filter(text.__contains__, sought):
                # A short word counts only where the redactor would replace it.
                if sought[form] not in late and form not in journal.redactor.text(text):
                    late[sought[form]] = None
        if len(secrets) <= MOST_SOUGHT:
            events.append(LateSecret(is_local=True))
    for secret in late:
        events.append(LateSecret(value=to_json(encode(secret)), is_local=True))
    journal.record(*events)
    if late and aloud:
        say(
            f"The store holds {count(len(late), 'secret')} in clear, which the run showed too "
            "late. Exports are cleaned. To clean the store: "
            f"{command('redact', journal.run.id)}"
        )
