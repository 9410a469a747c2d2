"""The start of a tunnel. OpenSSL reads what the proxy let through, and must find the allowed name."""

import ssl
from contextlib import suppress

from benchmarks.fuzzing import network
from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.target import Target, noise, require

_NAMES = (b"allowed.example", b"other.example", b"ALLOWED.example.", b"allowed.example\0.other.example", b"")
_SERVER = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def check(data: bytes) -> str:
    choices = Choices(data)
    request = b"CONNECT allowed.example:443 HTTP/1.1\r\n\r\n" + _hello(choices)
    seen = network.visit(request, b"", piece_bytes=choices.pick((1 << 16, 1, 7)))
    [server] = seen.servers
    if not server.sent:
        return seen.outcome
    names = _as_openssl_reads(server.sent)
    for name in names:
        require(name and name.lower().removesuffix(".") == "allowed.example", "TLS is for the allowed name")
    return "passed on" if names else "passed on, and refused by OpenSSL"


def _as_openssl_reads(hello: bytes) -> list[str | None]:
    names: list[str | None] = []
    _SERVER.sni_callback = lambda _, name, __: names.append(name)
    incoming = ssl.MemoryBIO()
    incoming.write(hello)
    with suppress(ssl.SSLError):
        _SERVER.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return names


def _hello(choices: Choices) -> bytes:
    def vector(size: int, content: bytes) -> bytes:
        length = len(content) + (choices.below(9) - 4 if choices.one_in(32) else 0)
        return (length % 256**size).to_bytes(size, "big") + content

    def server_name() -> bytes:
        count = choices.pick((1, 1, 1, 1, 2, 0))
        names = (bytes([choices.one_in(16)]) + vector(2, choices.pick(_NAMES)) for _ in range(count))
        return b"\0\0" + vector(2, vector(2, b"".join(names)))

    extensions = [server_name() for _ in range(choices.pick((1, 1, 1, 1, 2, 0)))]
    for _ in range(choices.below(3)):
        padding = b"\0\x15" + vector(2, server_name() if choices.one_in(2) else choices.some_bytes(4))
        extensions.insert(choices.below(len(extensions) + 1), padding)
    body = b"\3\3" + bytes(32) + vector(1, b"") + vector(2, b"\xc0\x2b\xc0\x2f") + vector(1, b"\0")
    body += b"" if choices.one_in(16) else vector(2, b"".join(extensions))
    message, records = b"\1" + vector(3, body), b""
    while message:
        cut = choices.below(64) if choices.one_in(3) else len(message)
        records, message = records + b"\x16\3\1" + vector(2, message[:cut]), message[cut:]
    return choices.damaged(records) if choices.one_in(4) else records


TARGET = Target(check, seeds=[b"", *noise(200, 16)], modules=("melra_executors.client_hello",), runs=30_000)
