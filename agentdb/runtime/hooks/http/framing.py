"""How a response was framed, for libraries that show it to the program or act on it.

A stored body is whole and decoded. The reason phrase and the framing headers are kept beside the
other headers, behind a colon, which no real header's name begins with.
"""

import zlib
from collections.abc import Iterable

from agentdb.runtime.hooks.http.exchange import FRAMING
from agentdb.runtime.hooks.http.response import Playing
from agentdb.runtime.run.served import Served
from agentdb.store.wire import Wire

Headers = list[tuple[str, str]]
_GZIP = 31  # zlib's name for the format


def kept(reason: str, headers: Iterable[tuple[str, str]]) -> Headers:
    marked = [(f":{name}" if name.lower() in FRAMING else name, text) for name, text in headers]
    return [(":reason", reason), *marked]


class Gunzip:
    """A decoder for a body that reaches the program still compressed."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP)

    def __call__(self, data: bytes) -> bytes:
        decoded = b""
        while data:
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP)
            try:
                decoded += self._member.decompress(data)
            except zlib.error:  # the program is about to meet it too
                break
            data = self._member.unused_data
        return decoded


class Replica:
    """A response from the tape or from an edit, framed as the server's was."""

    def __init__(
        self, wire: Wire, playing: Playing | None = None, *, cut: bool = False, decoded: bool
    ) -> None:
        """A `cut` body stops short. It is `decoded` if the library is to do no decoding."""
        marked = {name[1:].lower(): text for name, text in wire.headers if name.startswith(":")}
        self.status = wire.status
        from http import HTTPStatus  # an enum, and slow to make

        phrases = (status.phrase for status in HTTPStatus if status == wire.status)
        self.reason = marked.get("reason", next(phrases, ""))
        self.chunked = marked.get("transfer-encoding", "").lower() == "chunked"
        self.empty = not (wire.body or cut)
        self._playing = playing
        chunks = wire.chunks()
        if wire.body and not decoded and marked.get("content-encoding", "").lower() == "gzip":
            packer = zlib.compressobj(wbits=_GZIP)
            chunks = [packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in chunks]
            chunks[-1] += b"" if cut else packer.flush()
        self._left = chunks[::-1]

        length = sum(map(len, chunks))
        if (stated := marked.get("content-length", "")).isdecimal():
            if cut:
                length = max(int(stated), length + 1)
            elif not wire.body or (decoded and "content-encoding" in marked):
                length = int(stated)
        self.headers = [
            (name.lstrip(":"), str(length) if name.lower() == ":content-length" else text)
            for name, text in wire.headers
            if name not in (":reason", "content-length")
        ]
        if not marked:
            self.headers.append(("content-length", str(length)))

    @classmethod
    async def of(cls, playing: Playing, served: Served, *, decoded: bool) -> "Replica":
        """Raises what the request raised, if it got no response."""
        end = served.step.end
        cut = served.step.status == "cancelled" or bool(end and "exception" in end.data)
        return cls(await playing.head(), playing, cut=cut, decoded=decoded)

    async def next_chunk(self) -> bytes | None:
        """None at the end of the body."""
        if self._playing:
            await self._playing.next_chunk()  # waits for its turn, or raises what ended the body
        return self._left.pop() if self._left else None

    def close(self) -> None:
        if self._playing:
            self._playing.close()
