"""urllib.request. `do_open` sends one request, below redirects, cookies, auth and HTTPError."""

import copy
import sys
from functools import wraps
from typing import Any

from agentdb.runtime.hooks.effects.upgrades import upgrading
from agentdb.runtime.hooks.http.exchange import Request, header_pairs
from agentdb.runtime.hooks.http.http_client import respond
from agentdb.runtime.hooks.withholding import request_scope
from agentdb.source.project import hidden


def patch(module: Any) -> None:
    original = module.AbstractHTTPHandler.do_open

    @wraps(original)
    def do_open(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        with hidden:
            scope = request_scope()
            if scope is None or not req.host or req.has_header("Upgrade"):
                with upgrading(req.full_url, req.get_header("Upgrade")):
                    return original(handler, http_class, req, **options)
            body = _read(req.data)
            asked = Request(req.get_method(), req.full_url, header_pairs(req.header_items()), body)

            def send(request: Request) -> Any:
                sent = copy.copy(req) if request is asked else _edited(module, req, request)
                # Not through `data`, which would drop the Content-Length.
                sent._data = None if req.data is None and not request.body else request.body
                if request.url.partition(":")[0] == asked.url.partition(":")[0]:
                    return original(handler, http_class, sent, **options)
                connection = getattr(sys.modules["http.client"], f"{sent.type.upper()}Connection")
                return original(handler, connection, sent)

            response = respond(scope, asked, send)
            response.url, response.msg = req.full_url, response.reason
            return response

    module.AbstractHTTPHandler.do_open = do_open


def _read(data: Any) -> bytes:
    if hasattr(data, "read"):
        data = data.read()
    if data is None or isinstance(data, str):
        return (data or "").encode("latin-1")
    try:
        return bytes(memoryview(data))
    except TypeError:
        return b"".join(data)


def _edited(module: Any, req: Any, request: Request) -> Any:
    # A copy keeps the proxy that was chosen for this address.
    sent = copy.copy(req) if request.url == req.full_url else module.Request(request.url)
    sent.method, sent.timeout = request.method, req.timeout
    sent.headers, sent.unredirected_hdrs = dict(request.unframed_headers()), {}
    return sent
