"""The rules on hosts and addresses, as pure functions. Nothing here opens a socket."""

import io
import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra.policy.hosts import unlisted
from melra_executors.client_hello import read_hello
from melra_executors.destinations import Rules, parse
from melra_executors.failure import Failure

PUBLIC = ["93.184.216.34", "2606:4700::1111", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
PRIVATE = [
    *(
        "0.0.0.0",
        "10.1.2.3",
        "100.100.100.200",
        "127.0.0.1",
        "169.254.169.254",
        "168.63.129.16",
        "172.31.0.1",
    ),
    *("192.0.0.192", "192.168.1.1", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
    *(
        "::",
        "::1",
        "fd00:ec2::254",
        "fe80::1%eth0",
        "ff02::1",
        "fec0::1",
        "::127.0.0.1",
        "::ffff:169.254.169.254",
    ),
    *("64:ff9b::a9fe:a9fe", "64:ff9b:1::1", "2002:a9fe:a9fe::", "2001:0:4136:e378:8000:63bf:3fff:fdd2"),
]


def outcome(asked, answers=PUBLIC[:1], hosts=("a.example",), networks=(), loopback=False):
    """The addresses or the refusal's code, and the names that were resolved."""
    queries = []
    try:
        rules = Rules(hosts, networks, loopback=loopback)
        return rules.addresses(parse(asked), lambda name: queries.append(name) or answers), queries
    except Failure as failure:
        return failure.code, queries


def test_a_name_is_resolved_once_and_its_addresses_are_the_ones_used():
    assert outcome("A.Example.:443", PUBLIC) == (PUBLIC, ["a.example"])


@pytest.mark.parametrize("address", PRIVATE)
def test_one_private_answer_among_public_ones_refuses_the_name(address):
    assert outcome("a.example:443", [PUBLIC[0], address], loopback=True)[0] == "destination_private_blocked"
    assert outcome("a.example:443", [address], networks=["0.0.0.0/0", "::/0"], loopback=True)[0] == [address]


@pytest.mark.parametrize("asked", ["b.example:443", "xa.example:443", "x.a.example:443", "a.example:22"])
def test_a_name_that_is_not_allowed_is_not_even_resolved(asked):
    assert outcome(asked) == ("destination_not_in_footprint", [])


def test_a_wildcard_and_a_port_widen_just_that_much():
    hosts = ["*.a.example", "b.example:22"]
    allowed = [
        each
        for each in ("x.y.a.example:80", "a.example:80", "b.example:22", "b.example:80")
        if outcome(each, hosts=hosts)[1]
    ]
    assert allowed == ["x.y.a.example:80", "b.example:22"]


def test_loopback_takes_a_name_that_says_so_and_the_operators_word():
    for host in ("localhost:1", "a.localhost:1", "127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"):
        assert outcome(host, hosts=[host]) == ("destination_private_blocked", [])
        assert isinstance(outcome(host, hosts=[host], loopback=True)[0], list)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "2130706433",
            "0x7f.1",
            "0177.0.0.1",
            "127.1",
            "0x7f000001",
            "１２７.１",
            "[fe80::1%eth0]",
            "::1",
            "",
        ),
        *("https://a.example", "a.example/b", "u@a.example", "a.example:0", "a.example:65536", "a..example"),
        *("a.example\r\nX: y", "*", "*.com", "*.1.2.3.4", "a.*.example", "a" * 64 + ".example"),
    ],
)
def test_other_spellings_are_not_hosts(text):
    with pytest.raises(Failure, match="destination_invalid"):
        parse(text, wildcard=True)


def test_a_name_is_shown_as_it_will_be_resolved():
    assert str(parse("Bücher.example")) == "xn--bcher-kva.example"


def test_a_listed_domain_covers_its_subdomains_and_no_lookalike():
    asked = ["a.example:8443", "*.x.a.example", "xa.example", "*.example.org", "b.example", "@pypi"]
    listed = ["a.example", "www.example.org", "b.example:22", "pypi.org"]
    assert unlisted(listed, asked) == ["*.example.org", "b.example", "files.pythonhosted.org", "xa.example"]


def hello_for(name):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def names_in(data):
    stream = io.BytesIO(data)

    def read_exactly(count):
        if len(piece := stream.read(count)) < count:
            raise ValueError
        return piece

    return read_hello(read_exactly)[1]


HELLO = hello_for("A.example")


@given(st.integers(1, 600))
def test_the_name_is_found_however_the_hello_is_split(size):
    pieces = [HELLO[at : at + size] for at in range(5, len(HELLO), size)]
    assert names_in(b"".join(HELLO[:3] + len(each).to_bytes(2, "big") + each for each in pieces)) == [
        "a.example"
    ]


@given(st.integers(0, len(HELLO) - 1), st.integers(0, 255))
def test_a_damaged_hello_is_refused_or_read_and_never_crashes(at, byte):
    try:
        names = names_in(HELLO[:at] + bytes([byte]) + HELLO[at + 1 :])
    except ValueError:
        names = []
    assert all(name.isascii() for name in names)


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"])
def test_a_listed_network_does_not_open_this_machine_without_allow_localhost(address):
    def resolved(*, loopback):
        rules = Rules(["a.example"], ["0.0.0.0/0"], loopback=loopback)
        return rules.addresses(parse("a.example:443"), lambda _: [address])

    assert resolved(loopback=True) == [address]
    with pytest.raises(Failure) as refusal:
        resolved(loopback=False)
    assert "allowLocalhost" in refusal.value.fix
