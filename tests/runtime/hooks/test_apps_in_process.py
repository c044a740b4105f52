"""An app that is called in the same process is part of the program, and no HTTP step."""

import pytest

from support.older import mark_as_capture

APP = """
import agentdb, fastapi

@agentdb.tool
def refund(order):
    return order * 10

app = fastapi.FastAPI()
app.get("/")(lambda: refund(7))

def wsgi(environ, start):
    start("200 OK", [])
    return [b"%d" % refund(7)]
"""
CALLS = {
    "test client": """
        from fastapi.testclient import TestClient
        with TestClient(app) as client:
            print(client.get("/").text)
    """,
    "asgi": """
        import asyncio, httpx
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app))
        print(asyncio.run(client.get("http://app/")).text)
    """,
    "wrapped wsgi": """
        import httpx2
        class Retrying(httpx2.BaseTransport):
            def __init__(self):
                self.inner = httpx2.WSGITransport(wsgi)
            def handle_request(self, request):
                return self.inner.handle_request(request)
        print(httpx2.Client(transport=Retrying()).get("http://app/").text)
    """,
}


@pytest.mark.parametrize("how", CALLS)
def test_the_apps_steps_are_the_runs(project, how):
    project.write("service.py", APP)
    agent = project.write("agent.py", CALLS[how])
    agent.write_text(f"from service import app, wsgi\n{agent.read_text()}")
    assert project.agentdb("run", "--name", "r", "agent.py").stdout == "70\n"
    assert project.rows("SELECT kind, name FROM steps") == [("tool", "refund")]
    assert project.agentdb("replay").stdout == "70\n"
    assert project.agentdb("fork", "--at", 1, "--result", 5).stdout.startswith("5\n")
    project.write("service.py", APP.replace("refund(7)", "refund(8)"))
    assert "Diverged at step 1" in project.agentdb("replay", "r", code=1).stderr


def test_a_recorded_test_fails_when_the_app_changes(project):
    project.write("service.py", APP)
    project.write(
        "test_service.py",
        """
        import pytest
        from fastapi.testclient import TestClient
        from service import app

        @pytest.mark.agentdb
        def test_refund():
            assert TestClient(app).get("/").status_code == 200
        """,
    )
    project.python("-m", "pytest")
    project.python("-m", "pytest", "--agentdb-record=none")
    project.write("service.py", APP.replace("refund(7)", "refund(80)"))
    assert "Diverged" in project.python("-m", "pytest", code=1).stdout


def test_an_older_recording_keeps_its_http_step(project):
    call = "import httpx\nprint(httpx.Client(transport={}).get('http://app/').text)"
    project.write("agent.py", call.format("httpx.MockTransport(lambda _: httpx.Response(200))"))
    project.agentdb("run", "agent.py")
    mark_as_capture(project, 2)
    project.write("agent.py", call.format("httpx.WSGITransport(None)"))
    assert "Record it again" in project.agentdb("replay").stderr
