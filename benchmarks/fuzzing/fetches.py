"""Replies to `http_request`. Whatever a server says, the executor refuses it or gives a sound result."""

import io

from benchmarks.fuzzing import servers
from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.network import Peer
from benchmarks.fuzzing.target import Target, refused, require
from benchmarks.fuzzing.trees import MemoryPipe
from melra.contract.canonical import canonical
from melra.effects.http.requesting import _MAX_BYTES_PER_BYTE, _Response
from melra_executors import fetching
from melra_executors.failure import Failure


class _Server(Peer):
    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self.incoming))


def check(data: bytes) -> str:
    choices = Choices(data)
    limit = choices.pick((1000, 16))
    reply, sent_body = servers.reply(choices, {})
    request = {"host": "allowed.example", "method": "GET", "target": "/", "headers": {}, "maxBytes": limit}
    try:
        found, body = fetching._exchange(MemoryPipe([({}, b"")]), _Server(reply), request, b"")
    except Failure as failure:
        return refused(failure)
    # Or the supervisor would take the executor for broken.
    canonical(_Response.model_validate(found).to_json())
    require(len(body) <= limit * _MAX_BYTES_PER_BYTE, "a body keeps to its limit")
    if sent_body is not None and sent_body.isascii() and b"<" not in sent_body:
        is_whole = (body, found["truncated"]) == (sent_body[:limit], len(sent_body) > limit)
        require(is_whole, "a sound reply arrives whole, or says that it was cut")
    return "text" if found["isText"] else "bytes"


_CHARSETS = (
    b"utf-16",
    b"utf-7",
    b"latin1",
    b"shift_jis",
    b"idna",
    b"punycode",
    b"unicode_escape",
    b"zlib",
    b"iso2022_jp_2",
)
TARGET = Target(
    check,
    seeds=servers.seeds(
        b"HTTP/1.1 200 OK\r\n\r\nA reply that is longer than the lower limit.",
        b"HTTP/1.1 103 \r\n\r\nHTTP/1.0 404 No\r\nContent-Type: text/html; charset=latin1\r\n\r\ncaf\xe9",
        b"HTTP/1.1 200 \r\nContent-Type: a/b; charset*=utf-8''utf-16\r\nA: 1\r\nA: 2\r\n\r\na\0b\0",
        b'HTTP/1.1 200 OK\r\n\r\n<meta charset="shift_jis">\x82\xa0',
        b"HTTP/1.1 200 OK\r\n\r\n\xff\xfea\0\0\0",
    ),
    modules=("melra_executors.fetching", "melra_executors.inflating"),
    runs=60_000,
    words=(
        *servers.WORDS,
        b"charset=",
        b"charset*=",
        b"charset*0*=",
        b"; charset*1=",
        b"%00",
        b"\x1b.J",
        b"\x1bN",
        b"multipart/mixed; boundary*=a",
        b"; boundary*0=a",
        b"charset*=\0''a",
        *_CHARSETS,
    ),
)
