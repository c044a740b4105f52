"""When an adapter applies, whichever framework it is for."""

from importlib.util import find_spec

import pytest


def test_an_unknown_version_warns_and_a_namesake_does_not(project, tmp_path):
    (tmp_path / "pydantic_ai.py").write_text("VERSION = 99\n")
    project.env["PYTHONPATH"] = str(tmp_path)
    project.write("agents.py", "count = 1 + 1\n")
    project.write("mcp.py", "port = 80\n")
    project.write("main.py", "import agents, mcp, pydantic_ai\nprint(agents.count)\n")
    run = project.agentdb("run", "main.py")
    assert run.stdout == "2\n"
    warning, _ = run.stderr.splitlines()
    assert "This version of pydantic_ai is not supported" in warning
    files = project.rows("SELECT file FROM events WHERE kind = 'source' ORDER BY file")
    assert files == [("agents.py",), ("main.py",), ("mcp.py",)]


@pytest.mark.skipif(not find_spec("mcp"), reason="needs mcp")
def test_a_framework_imported_before_recording_is_adapted(project):
    project.write(
        "main.py",
        """
        import asyncio
        from mcp import StdioServerParameters, stdio_client
        import agentdb

        async def main():
            async with stdio_client(StdioServerParameters(command="cat")):
                pass

        with agentdb.record():
            asyncio.run(main())
        asyncio.run(main())
        """,
    )
    project.python("main.py")
    assert project.rows("SELECT name, status FROM steps") == [("mcp connect", "ok")]
    assert not project.rows("SELECT name FROM events WHERE kind = 'effect'")
