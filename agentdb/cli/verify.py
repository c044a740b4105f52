"""`verify`: check the store for damage."""

import click

from agentdb.cli.options import chosen_db, db_option, json_option
from agentdb.core.errors import StoreError
from agentdb.core.text import count
from agentdb.render.output import print_block, print_json
from agentdb.store import verify as checks
from agentdb.store.store import Store


@click.command()
@json_option
@db_option
def verify(as_json: bool) -> None:
    """Check the store's checksums, content hashes, sequences and references.

    Exits with 1 if it is damaged.

    \b
    Example:
      agentdb verify --db backup.db
    """
    found = _check()
    if as_json:
        print_json({"ok": found.ok, **vars(found)})
    elif found.ok:
        totals = count(found.runs, "run"), count(found.events, "event")
        print_block(
            f"No damage in {', '.join(totals)} and {count(found.contents, 'stored value')}."
        )
    else:
        at_least = "at least " if len(found.problems) >= checks.MAX_PROBLEMS else ""
        total = count(len(found.problems), "problem")
        print_block(f"The store is damaged: {at_least}{total}.", style="red")
        for problem in found.problems:
            print_block(problem, "  ")
    if found.unchecked and not as_json:
        print_block(
            f"Not checked: {count(found.unchecked, 'event')} that an older agentdb wrote "
            "without a checksum."
        )
    if not found.ok:
        click.get_current_context().exit(1)


def _check() -> checks.Verification:
    try:
        # Not Store.open, which would write to a file that may be damaged.
        with Store(chosen_db()) as store:
            return checks.verify(store)
    except StoreError as error:
        if not getattr(error.__context__, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
            raise
        return checks.Verification(0, 0, 0, [error.message])
