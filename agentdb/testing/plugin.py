"""pytest's hooks. Every session loads this, so the rest is imported by the first marked test."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from agentdb.testing.marked import MarkedTest

_TEST: "pytest.StashKey[MarkedTest]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("agentdb").addoption(
        "--agentdb-record",
        choices=("once", "none", "all"),
        default="once",
        help="Which tests marked agentdb run live and are recorded. once (the default): those "
        "with no recording. none: a missing recording fails. all: every one, afresh.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "agentdb(ignore=[], allow=[], rerun=[]): record the test's model and tool calls once, "
        "and from then on replay them offline.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not (isinstance(item, pytest.Function) and item.get_closest_marker("agentdb")):
        return (yield)
    from agentdb.testing.marked import MarkedTest

    test = item.stash[_TEST] = MarkedTest(item)
    with test.in_place():
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    # A test can fail without raising, as through a subtest or unittest.
    if _TEST in item.stash and not report.passed:
        item.stash[_TEST].passed = False
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    if _TEST not in item.stash:
        return (yield)
    test = item.stash[_TEST]
    del item.stash[_TEST]
    with test.cleanup:
        yield
        test.keep()
