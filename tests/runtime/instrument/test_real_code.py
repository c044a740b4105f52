"""Parts of the standard library, copied into a project, pass their own tests with probes."""

import shutil
import sysconfig
from pathlib import Path

import pytest

LIBRARY = Path(sysconfig.get_path("stdlib"))
MODULES = ["configparser", "difflib", "fractions", "graphlib", "pprint", "shlex", "textwrap"]
# These test the language itself, so it is the tests that get the probes.
LANGUAGE = ["except_star", "named_expressions", "scope", "with", "yield_from", "contextlib_async"]

RUNNER = """
    import sys, unittest
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName("test_" + sys.argv[1]).run(result)
    print(result.testsRun, sorted(test.id() for test, _ in result.failures + result.errors))
"""


@pytest.mark.skipif(
    not (LIBRARY / "test" / "test_textwrap.py").exists(), reason="this Python ships no tests"
)
@pytest.mark.parametrize("name", MODULES + LANGUAGE)
@pytest.mark.slow
def test_the_same_tests_pass(project, name):
    probed = f"{name}.py" if name in MODULES else f"test_{name}.py"
    if name in MODULES:
        shutil.copy(LIBRARY / probed, project.path)
    shutil.copy(LIBRARY / "test" / f"test_{name}.py", project.path)
    project.write("runner.py", RUNNER)
    plain = project.python("runner.py", name).stdout.splitlines()[-1]
    assert int(plain.split()[0]) > 10
    assert project.agentdb("run", "runner.py", name).stdout.splitlines()[-1] == plain
    assert project.rows("SELECT count(*) > 50 FROM line_values WHERE file = ?", probed) == [(1,)]
