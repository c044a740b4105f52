"""Sends on open connections, and websockets."""

import asyncio
import re
import shlex
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec

import pytest
from aiohttp import web

EFFECTS = "SELECT line, inside_step, target FROM effects"


def flags_in(refusal):
    return shlex.split(re.search(r"To let it: (.*)", refusal.stderr)[1])


@contextmanager
def serving(handler, tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            while data := self.request.recv(100):
                self.request.sendall(data)


class Hello(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    pem = tmp_path_factory.mktemp("tls") / "own.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


SENDS = """
import agentdb, asyncio, socket, ssl, sys
ADDRESS, TLS = ("localhost", int(sys.argv[1])), ssl._create_unverified_context()
@agentdb.tool
def send(connection):
    connection.send(b"x")
@agentdb.tool
async def write(writer):
    writer.write(b"x")
secure = TLS.wrap_socket(socket.create_connection(ADDRESS))
secure.sendall(b"x")
send(secure)
async def main():
    _, writer = await asyncio.open_connection(*ADDRESS, ssl=TLS)
    writer.writelines([b"x", b"y"])
    await write(writer)
asyncio.run(main())
"""


def test_sends_are_seen_under_the_name_that_was_connected_to(project, tls):
    project.write("agent.py", SENDS)
    with serving(Echo, tls) as port:
        said = project.agentdb("run", "agent.py", port).stderr
        places = [(9, None), (10, None), (5, 1), (13, None), (14, None), (8, 2)]
        assert project.rows(EFFECTS) == [(*place, f"localhost:{port}") for place in places]
        assert said.count("A replay will need") == 1
        flags = flags_in(project.agentdb("replay", code=1))
        assert flags == ["--allow", f"localhost:{port}"]
        project.agentdb("replay", *flags)
        project.agentdb("replay", "--allow", "127.0.0.1:*", "--allow", "::1:*")


QUIET = """
import aiohttp, asyncio, httpx, socket, sys
async def answer(reader, writer):
    writer.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")
    await reader.read()
async def main():
    async with httpx.AsyncClient(verify=False) as client:
        await client.get(sys.argv[1])
    async with aiohttp.ClientSession() as session:
        await session.get(sys.argv[1], ssl=False)
        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        await session.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    await asyncio.to_thread(print)
asyncio.run(main())
one, other = socket.socketpair()
one.send(b"x")
"""


def test_pools_self_pipes_and_answers_are_no_effects(project, tls):
    project.write("agent.py", QUIET)
    with serving(Hello, tls) as port:
        project.agentdb("run", "agent.py", f"https://127.0.0.1:{port}")
    assert project.rows(EFFECTS) == []
    assert project.rows("SELECT count(*) FROM steps") == [(3,)]


def test_connections_older_than_the_run_are_told_apart(project):
    source = """
        import agentdb, socket
        server = socket.create_server(("127.0.0.1", 0))
        caller = socket.create_connection(server.getsockname())
        accepted, _ = server.accept()
        with agentdb.record():
            accepted.send(b"x")
            caller.send(b"x")
    """
    project.write("agent.py", source)
    project.python("agent.py")
    assert project.rows("SELECT line FROM effects") == [(7,)]


@pytest.fixture(scope="module")
def echo_port():
    async def echo(request):
        connection = web.WebSocketResponse()
        if not connection.can_prepare(request):
            return web.Response()
        await connection.prepare(request)
        async for message in connection:
            await connection.send_str(message.data)
        return connection

    loop, listener = asyncio.new_event_loop(), socket.create_server(("127.0.0.1", 0))
    app = web.Application()
    app.router.add_get("/", echo)
    loop.run_until_complete((runner := web.AppRunner(app)).setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    yield listener.getsockname()[1]
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


WEBSOCKETS = {
    "websockets": """
        import websockets
        async with websockets.connect(URL) as ws:
            await ws.send("hi"); print(await ws.recv())
    """,
    "websockets.sync": """
        from websockets.sync.client import connect
        with connect(URL) as ws:
            ws.send("hi"); print(ws.recv())
    """,
    "websocket": """
        import websocket
        ws = websocket.create_connection(URL)
        ws.send("hi"); print(ws.recv()); ws.close()
    """,
    "aiohttp": """
        import aiohttp; session = aiohttp.ClientSession()
        async with session, session.ws_connect(URL) as ws:
            await ws.send_str("hi"); print(await ws.receive_str())
    """,
}


@pytest.mark.parametrize("client", WEBSOCKETS)
def test_a_websocket_is_named_and_one_flag_lets_it_connect_again(project, echo_port, client):
    if not find_spec(client.partition(".")[0]):
        pytest.skip(f"{client} is not installed")
    head = f"import asyncio\nURL = 'ws://localhost:{echo_port}/'\nasync def main():"
    project.write("agent.py", f"{head}{WEBSOCKETS[client]}\nasyncio.run(main())\n")
    deed = f"opens a websocket to localhost:{echo_port}, which cannot be replayed"
    said = project.agentdb("run", "agent.py").stderr
    assert f"agent.py:5 {deed}" in said and said.count("A replay will need") == 1
    assert deed in " ".join(project.agentdb("info").stdout.split())
    refused = project.agentdb("replay", code=1)
    assert f"agent.py:5 {deed}" in refused.stderr
    assert project.agentdb("replay", *flags_in(refused)).stdout == "hi\n"


def test_a_websocket_is_seen_on_a_connection_from_the_pool(project, echo_port):
    source = """
        import aiohttp, asyncio, sys
        async def main():
            async with aiohttp.ClientSession() as session:
                await session.get(sys.argv[1])
                ws = await session.ws_connect(sys.argv[1])
                await ws.send_str("hi")
                await ws.close()
        asyncio.run(main())
    """
    project.write("agent.py", source)
    said = project.agentdb("run", "agent.py", f"http://127.0.0.1:{echo_port}").stderr
    assert "agent.py:5 opens a websocket" in said
    assert {(5,), (6,)} <= set(project.rows("SELECT line FROM effects"))


COMPILED = """
import agentdb, ctypes, os, socket, struct
libc = ctypes.CDLL(None)

def connect():
    address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", PORT, 127, 0, 0, 1)
    assert libc.connect(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), address, 16) == 0

step = agentdb.tool(name="step")(lambda: None)
libc.socket
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it spells out Linux's sockaddr_in")
@pytest.mark.parametrize("calls", ["connect(); step()", "step(); connect()"])
def test_a_connection_that_compiled_code_makes_is_an_effect(project, calls):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        head = COMPILED.replace("PORT", str(port))
        project.write("agent.py", head + calls)
        project.agentdb("run", "agent.py")
        refusal = project.agentdb("replay", code=1).stderr
        assert f"connects to 127.0.0.1:{port} from compiled code" in refusal
        project.agentdb("replay", "--allow", f"127.0.0.1:{port}")

        project.write("agent.py", head + "agentdb.tool(connect)(); step()")
        project.agentdb("run", "agent.py")
        assert project.rows("SELECT count(*) FROM steps WHERE name = 'connect'") == [(1,)]
        project.agentdb("replay")
