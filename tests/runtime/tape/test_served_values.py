"""A served tool gives the program what it gave it in the recording, and prints what it printed."""

VALUES = """
    import dataclasses
    from typing import Generic, TypeVar
    import agentdb, pydantic

    T = TypeVar("T")

    class Page(pydantic.BaseModel, Generic[T]):
        rows: list[T]

    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str

    @agentdb.tool
    def basket(ticket):
        items = [{"price": 10}, {"price": 30}]
        labels = {f"{ticket}-{n}" for n in range(8)}
        return {"items": items, "dearest": items[1], "labels": labels}

    @agentdb.tool
    def pairs():
        for n in range(2):
            row = [n]
            yield row, row

    @agentdb.tool
    def search():
        return Page[int](rows=[1])

    @agentdb.tool
    def keys():
        return {Key(str(n)) for n in range(30)}

    @agentdb.tool
    def look_up():
        try:
            {}["tea"]
        except KeyError:
            raise ValueError("no such item")

    for ticket in range(20):
        found = basket(ticket)
        print(found["dearest"] is found["items"][1], *found["labels"])
    print([a is b for a, b in pairs()], repr(search()), keys())
    try:
        raise OSError("handled")
    except OSError as handled:
        try:
            look_up()
        except ValueError as error:
            print(repr(error.__context__), error.__context__.__context__ is handled)
"""


def test_results_and_errors_are_as_they_were(project):
    project.write("agent.py", VALUES)
    first = project.agentdb("run", "agent.py")
    again = project.agentdb("replay")
    assert again.stdout == first.stdout
    assert len(again.stderr.splitlines()) == 1  # no warning
    unstored = project.rows("SELECT step FROM events WHERE data LIKE '%\"opaque\"%'")
    assert unstored == [(23,)]  # the set of keys, whose tool ran again


PRINTING = """
    import agentdb

    cart = []

    @agentdb.tool
    def price(item):
        print("looking up", item)
        return 3

    @agentdb.tool
    def add(item):
        print("adding", end=" ")
        cart.append(price(item))

    price("tea")
    add("milk")
    price("end")
    print(cart)
"""


def test_what_a_tool_printed_is_shown_once_whether_it_is_served_or_runs_again(project):
    project.write("agent.py", PRINTING)
    first = project.agentdb("run", "agent.py").stdout
    changing = project.rows("SELECT step FROM events WHERE json_extract(data, '$.state') NOT NULL")
    assert changing == [(2,)]
    again = project.agentdb("replay")
    assert again.stdout == first and "printed" not in again.stderr
    forked = project.agentdb("fork", "--at", 4)
    assert forked.stdout == first and "are the same" in forked.stderr
    assert project.agentdb("replay").stdout == first


def test_a_tool_that_imports_the_class_of_its_result_runs_again(project):
    project.write("models.py", "import enum\nStatus = enum.Enum('Status', 'PAID')")
    project.write(
        "agent.py",
        """
        import agentdb

        @agentdb.tool
        def status():
            return __import__("models").Status.PAID

        print(status(), status())
        """,
    )
    project.agentdb("run", "agent.py")
    assert project.agentdb("replay").stdout == "Status.PAID Status.PAID\n"
