"""What a message suggests works just as it is printed."""

import json
import os
import re

import pytest

import agentdb
from agentdb.core.remedies import Allow, ForkAt, Given, Ignore
from agentdb.core.wording import Audience, addressing, command, offer, word
from support.project import AGENTDB

KEY = "it's $(touch ran) `touch ran`"
SHOP = f"""
    import agentdb

    @agentdb.tool
    def quote():
        return 1

    @agentdb.tool
    def pay(order):
        return "paid"

    def main():
        price = quote()
        print(pay({{{KEY!r}: "old"}}), price)

    if __name__ == "__main__":
        main()
"""


@pytest.fixture
def shop(project):
    project.write("shop.py", SHOP)
    project.env["PATH"] = os.pathsep.join([os.path.dirname(AGENTDB), os.defpath])
    return project


def change(project):
    project.write("shop.py", SHOP.replace('"old"', '"new"'))


def shell(project, line, **options):
    return project.execute("sh", "-c", line, **options)


def suggested(done, purpose):
    return re.search(rf"{purpose}: (.*)", done.stdout + done.stderr)[1]


def mentioned(done):
    return re.search(r"`(agentdb .*?)`", done.stderr)[1]


@pytest.mark.parametrize("choice", ["agentdb --db 'my runs.db'", "AGENTDB_DB='my runs.db' agentdb"])
def test_commands_find_the_store_that_was_chosen(shop, choice):
    assert "quote" in shell(shop, mentioned(shell(shop, f"{choice} run --name a shop.py"))).stdout
    for slip in ("show nobody", "show a 9"):
        assert " a " in f" {shell(shop, mentioned(shell(shop, f'{choice} {slip}', code=2))).stdout}"
    change(shop)
    forked = shell(shop, suggested(shell(shop, f"{choice} replay", code=1), "from there"))
    assert "new" in shell(shop, suggested(forked, "Compare them"), code=1).stdout
    assert not shop.db.exists()


def test_the_default_store_goes_without_saying(shop):
    assert mentioned(shop.agentdb("run", "--db", shop.db, "shop.py")) == "agentdb show"


def test_a_recorded_key_is_quoted(shop):
    shop.agentdb("run", "shop.py")
    change(shop)
    ignore = suggested(shop.agentdb("replay", code=1), "does not matter")
    shell(shop, f"agentdb replay {ignore}")
    assert not (shop.path / "ran").exists()


def test_a_fork_keeps_the_options_and_names_the_trace_file(shop):
    shop.agentdb("run", "shop.py")
    shop.agentdb("export", "-o", "my run.jsonl")
    shop.agentdb("prune", "--yes", "last")
    change(shop)
    options = "--rerun quote --allow network --ignore result.at --entry shop:main --trust"
    fork = suggested(shell(shop, f"agentdb replay 'my run.jsonl' {options}", code=1), "from there")
    assert fork == f"agentdb fork 'my run.jsonl' --at 2 {options}"
    assert shell(shop, fork).stdout == "paid 1\n"


def test_python_is_given_python(shop, monkeypatch):
    shop.agentdb("run", "shop.py")
    change(shop)
    monkeypatch.chdir(shop.path)
    with agentdb.open() as db:
        [checked] = db.replay_all("steps > 0", rerun=["quote"]).runs
        fork, ignore = (line.partition(": ")[2] for line in checked.hint.splitlines())
        assert eval(f"db.replay({ignore})").ok
        assert "rerun=['quote']" in fork
        assert eval(fork).exit_code == 0


def test_a_test_is_given_a_marker(shop):
    test = "import pytest, shop\n\n{}\ndef test_it():\n    shop.main()\n"
    shop.write("test_shop.py", test.format("@pytest.mark.agentdb"))
    arguments = ("-m", "pytest", "-p", "no:cacheprovider", "test_shop.py")
    shop.python(*arguments)
    change(shop)
    failed = shop.python(*arguments, code=1)
    assert "agentdb fork" not in failed.stdout
    shop.write("test_shop.py", test.format(suggested(failed, "does not matter")))
    shop.python(*arguments)


def test_a_warning_of_many_runs_is_said_once(shop):
    shop.write(
        "login.py",
        """
        import os, sys, agentdb

        @agentdb.tool
        def sign_up():
            return {"password": "Zq" + os.urandom(8).hex()}

        @agentdb.tool
        def look():
            return 1

        for _ in sys.argv[1:]:
            look()
        sign_up()
        """,
    )
    shop.agentdb("run", "login.py")
    shop.agentdb("run", "login.py", "once")
    said = shop.agentdb("replay", "--where", "steps > 0").stderr
    assert said.count("held a secret") == said.count("in 2 runs") == 1


def test_each_front_end_has_its_words():
    fork = ForkAt("abc", 3, Given(allow=["a b"]))
    with addressing(Audience("shell", "x.db")):
        assert word(fork) == "agentdb fork abc --at 3 --allow 'a b' --db x.db"
        assert command("run", "agent.py", "-v") == "agentdb run --db x.db agent.py -v"
    with addressing(Audience("mcp")):
        assert json.loads(word(Allow("a"), Ignore("b"))) == {"allow": ["a"], "ignore": ["b"]}
    with addressing(Audience("marker")):
        assert offer("To go on", fork) == ""
