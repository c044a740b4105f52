"""Requests sent with httpx, requests, urllib3, urllib and aiohttp are steps."""

import contextlib
import gzip
import socket
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.model_server import ModelServer, read_body

SECRET = "hunter2-Zq81xLmv0PaT"


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format, *args):
        """Keeps test output quiet."""

    def answer(self, status, body, **headers):
        self.send_response_only(status, "Fine" if status == 200 else None)
        framing = {} if "Transfer_Encoding" in headers else {"Content_Length": len(body)}
        for name, value in (framing | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        body = read_body(self)
        self.server.seen.append((self.path, body))
        if self.path == "/moved":
            self.answer(302, b"gone", Location="/cookie", Set_Cookie="flavour=oat")
        elif self.path == "/cookie":
            self.answer(200, b"welcome back" if "Cookie" in self.headers else b"who?")
        elif self.path == "/gzip":
            self.answer(200, gzip.compress(b"zipped " * 9), Content_Encoding="gzip")
        elif self.path == "/deflate":
            self.answer(200, zlib.compress(b"deflated"), Content_Encoding="deflate")
        elif self.path == "/missing":
            self.answer(404, b"no such page", X_Api_Key=SECRET)
        elif self.path == "/short":
            self.answer(200, b"half", Content_Length=8)
            self.close_connection = True
        elif self.path in ("/stream", "/stall"):
            # The second line comes only once the client shows that it has the first.
            self.server.go.clear()
            self.answer(200, b"4\r\none\n\r\n", Transfer_Encoding="chunked")
            if self.path == "/stall":
                self.rfile.read(1)
            elif self.server.go.wait(10):
                self.wfile.write(b"4\r\ntwo\n\r\n0\r\n\r\n")
        elif self.path == "/silent":
            self.rfile.read(1)
        else:
            if self.path == "/go":
                self.server.go.set()
            self.answer(200, b"got payload" if b"payload" in body else b"hello")

    do_POST = do_HEAD = do_GET


@pytest.fixture
def site(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server.seen, server.connections, server.go = [], 0, threading.Event()
        project.env["SITE"] = f"http://127.0.0.1:{server.server_port}"
        project.env["DEAF"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


PRELUDE = """
import contextlib, gzip, io, os, traceback
U, DEAF = os.environ["SITE"], os.environ["DEAF"]

@contextlib.contextmanager
def failing():
    try:
        yield
    except Exception as error:
        ours = "/agentdb/runtime/" in "".join(traceback.format_exception(error))
        print(type(error), "with our frames" if ours else "")
    else:
        print("no error")
"""

TOURS = {
    "httpx": """
import httpx2
s = httpx2.Client(follow_redirects=True)
r = s.get(U + "/moved")
print(r.text, r.reason_phrase, r.history, r.headers, len(s.cookies))
print(s.get(U + "/gzip").text, s.get(U + "/deflate").text, s.head(U).headers)
with s.stream("GET", U + "/gzip") as r:
    print(gzip.decompress(b"".join(r.iter_raw())), r.headers["content-encoding"])
print(s.post(U, files={"f": io.BytesIO(b"payload")}).text)
with s.stream("GET", U + "/stream") as r:
    for line in r.iter_lines():
        print(line, r.headers, s.get(U + "/go").text)
with s.stream("GET", U + "/stall") as r:
    print(next(r.iter_lines()))
with failing(): s.get(U + "/missing").raise_for_status()
for url in (U + "/short", U + "/silent", U + "/stall", DEAF):
    with failing(): s.get(url, timeout=0.5)
""",
    "requests": """
import requests, urllib3
s = requests.Session()
r = s.get(U + "/moved")
print(r.text, r.reason, r.history, r.headers, len(s.cookies))
print(s.get(U + "/gzip").text, s.get(U + "/deflate").text, s.head(U).headers)
print(s.post(U, files={"f": io.BytesIO(b"payload")}).text)
print(s.post(U, data=io.BytesIO(b"payload")).text, s.post(U, data=iter([b"pay", b"load"])).text)
for line in s.get(U + "/stream", stream=True).iter_lines():
    print(line, s.get(U + "/go").text)
with s.get(U + "/stall", stream=True) as r:
    print(next(r.iter_lines()))
unread = s.get(U, stream=True)
print(urllib3.request("GET", U + "/gzip").data)
with failing(): s.get(U + "/missing").raise_for_status()
for url in (U + "/short", U + "/silent", U + "/stall", DEAF):
    with failing(): s.get(url, timeout=0.5)
with failing(): s.get(U.replace("http", "https"), proxies={"https": DEAF})
""",
    "urllib": """
from urllib.request import *
get = build_opener(HTTPCookieProcessor()).open
r = get(U + "/moved")
print(r.read(), r.url, r.reason, r.headers.items())
print(gzip.decompress(get(U + "/gzip").read()), get(Request(U, method="HEAD")).headers.items())
print(get(U, b"payload").read(), get(U, io.BytesIO(b"payload")).read())
for line in get(U + "/stream"):
    print(line, get(U + "/go").read())
with get(U + "/stall") as r:
    print(r.readline())
unread = get(U)
print(get(U).status)
try:
    get(U + "/missing")
except OSError as error:
    print(error, error.read())
for url in (U + "/short", U + "/silent", U + "/stall", DEAF):
    with failing(): get(url, timeout=0.5).read()
""",
    "aiohttp": """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as s:
        r = await s.get(U + "/moved")
        print(await r.text(), r.reason, len(r.history), r.headers)
        print(await (await s.get(U + "/gzip")).text(), (await s.head(U)).headers)
        print(gzip.decompress(await (await s.get(U + "/gzip", auto_decompress=False)).read()))
        async def pieces():
            yield b"pay"
            yield b"load"
        for data in ({"f": io.BytesIO(b"payload")}, io.BytesIO(b"payload"), pieces()):
            print(await (await s.post(U, data=data)).text())
        async for line in (await s.get(U + "/stream")).content:
            print(line, await (await s.get(U + "/go")).text())
        async with s.get(U + "/stall") as r:
            print(await r.content.readchunk())
        unread = await s.get(U)
        with failing(): await s.get(U + "/missing", raise_for_status=True)
        for url in (U + "/short", U + "/silent", U + "/stall", DEAF):
            with failing(): await (await s.get(url, timeout=aiohttp.ClientTimeout(0.5))).read()
asyncio.run(main())
""",
}

# Each defines post(url, value), which returns the status and the body.
POSTS = {
    "requests": """
import requests
def post(url, value, **headers):
    r = requests.post(url, json=value, headers=headers)
    return r.status_code, r.text
""",
    "urllib": """
import json, urllib.request as u
def post(url, value, **headers):
    try:
        r = u.urlopen(u.Request(url, json.dumps(value).encode(), headers))
    except u.HTTPError as error:
        r = error
    return r.status, r.read().decode()
""",
    "aiohttp": """
import aiohttp, asyncio
def post(url, value, **headers):
    async def send():
        async with aiohttp.request("POST", url, json=value, headers=headers) as r:
            return r.status, await r.text()
    return asyncio.run(send())
""",
}


def steps(project):
    return project.rows("SELECT type FROM events WHERE kind = 'step.started'")


@pytest.mark.parametrize("client", TOURS)
def test_a_program_behaves_the_same_plain_recorded_and_replayed(project, site, client):
    project.write("agent.py", PRELUDE + TOURS[client])
    plain = project.python("agent.py").stdout
    assert "welcome back" in plain and "got payload" in plain and "no error" not in plain
    requests, connections = len(site.seen), site.connections

    assert project.agentdb("run", "agent.py").stdout == plain
    assert len(site.seen) == 2 * requests
    # Connections are still reused, though whether an unread response's one is depends on timing.
    assert (opened := site.connections) <= 2 * connections + 2
    assert len(steps(project)) >= requests
    assert project.rows("SELECT name FROM events WHERE kind = 'effect'") == []

    replayed = project.agentdb("replay")
    assert replayed.stdout == plain
    assert "out of order" not in replayed.stderr
    assert site.connections == opened


@pytest.mark.slow_after_first
@pytest.mark.parametrize("client", POSTS)
def test_edits(project, site, client):
    with ModelServer(lambda seen: f"told {seen.system}") as model:
        chat = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
        calls = f"print(*post(U, [1]))\nprint(*post('{model.url}/v1/chat/completions', {chat}))"
        project.write("agent.py", PRELUDE + POSTS[client] + calls)
        project.agentdb("run", "--name", "a", "agent.py")
        assert steps(project) == [("http",), ("model",)]

        def fork(*options):
            return project.agentdb("fork", "a", "--at", *options).stdout

        assert fork(1, "--result", "[7]").startswith("200 [7]\n")
        assert fork(1, "--error", "429: slow").startswith('429 {"error": "slow"}\n')
        assert "told rhyme" in fork(2, "--system", "rhyme")
        assert len(site.seen) == 1
        args = f'{{"url": "{model.url}/else", "body": "payload"}}'
        assert '"path": "/else", "body": "payload"' in fork(1, "--args", args)


@pytest.mark.parametrize("client", POSTS)
def test_an_upgrade_is_an_effect_and_logging_is_nothing(project, site, client):
    program = """
import logging
class Remote(logging.Handler):
    def emit(self, record):
        post(U + "/log", record.msg)
logging.getLogger("mine").addHandler(Remote())
logging.getLogger("mine").error("oops")
post(U + "/socket", 1, Upgrade="websocket")
"""
    project.write("agent.py", PRELUDE + POSTS[client] + program)
    project.agentdb("run", "agent.py")
    assert [path for path, _ in site.seen] == ["/log", "/socket"]
    assert steps(project) == []
    assert set(project.rows("SELECT type FROM events WHERE kind = 'effect'")) == {("network",)}


def test_a_secret_header_is_not_stored(project, site):
    program = "import requests\nprint(requests.get(U + '/missing').headers['x-api-key'])"
    project.write("agent.py", PRELUDE + program)
    assert SECRET in project.agentdb("run", "agent.py").stdout
    assert project.agentdb("replay").stdout.startswith("[secret:")


def test_an_unsupported_version_warns(project):
    project.write("old/urllib3.py", "class HTTPConnectionPool: ...")
    project.write("old/aiohttp.py", "class ClientRequest: ...")
    project.write("agent.py", "import sys; sys.path.insert(0, 'old'); import urllib3, aiohttp")
    assert project.agentdb("run", "agent.py").stderr.count("is not supported") == 2


def test_async_gemini_over_aiohttp(project):
    project.write(
        "agent.py",
        """
        import asyncio
        from google import genai

        async def main():
            async with genai.Client().aio as client:
                assert client._api_client._use_aiohttp()
                ask = {"model": "gemini-2.5-flash", "contents": "hi"}
                print((await client.models.generate_content(**ask)).text)
                print([c.text async for c in await client.models.generate_content_stream(**ask)])

        asyncio.run(main())
        """,
    )
    with ModelServer(lambda seen: "Good day", gzip=True) as model:
        project.env.update(model.env)
        expected = "Good day\n['Good ', 'day']\n"
        assert project.agentdb("run", "agent.py").stdout == expected
        assert steps(project) == [("model",), ("model",)]
        assert project.agentdb("replay").stdout == expected
        assert len(model.requests) == 2
