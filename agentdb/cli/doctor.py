"""`agentdb doctor`."""

from dataclasses import asdict

import click

from agentdb.cli.options import chosen_db, db_option, json_option
from agentdb.core.text import count
from agentdb.render.output import print_block, print_heading, print_json
from agentdb.render.styled import Style, Text

_STYLES: dict[str, Style] = {"ok": "green", "note": "dim", "problem": "red"}


@click.command()
@click.option("--frameworks", is_flag=True, help="Try the frameworks' hooks too, which is slower.")
@json_option
@db_option
def doctor(frameworks: bool, as_json: bool) -> None:
    """Check the store, the settings, the capture hooks and the editor set-up.

    Creates and changes nothing, and makes no request. Exits with 1 if something is wrong.

    \b
    Examples:
      agentdb doctor
      agentdb doctor --frameworks --json
    """
    from agentdb.doctor.examining import examine

    topics = examine(chosen_db(), frameworks=frameworks)
    everything = [each for findings in topics.values() for each in findings]
    problems = sum(each.status == "problem" for each in everything)
    if as_json:
        checks = [{"topic": topic, **asdict(each)} for topic in topics for each in topics[topic]]
        print_json({"ok": not problems, "checks": checks})
    else:
        margin = max(len(each.name) for each in everything) + 2
        for topic, findings in topics.items():
            print_heading(topic.capitalize())
            for each in findings:
                lead = Text(f"  {each.status:9}", _STYLES[each.status]) + each.name.ljust(margin)
                print_block("\n".join(filter(None, (each.text, each.advice))), lead)
        print_heading(f"{count(problems, 'problem')}." if problems else "Nothing is wrong.")
    if problems:
        click.get_current_context().exit(1)
