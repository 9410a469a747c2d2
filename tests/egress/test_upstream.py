"""The operator's proxy settings are read as other programs read them."""

import base64

import pytest

from melra.egress.upstream import upstream_proxies


@pytest.mark.parametrize(
    ("spelt", "sent"),
    [
        ("", None),
        ("ana@", b"ana:"),
        ("ana:p%40ss@", b"ana:p@ss"),
        ("ana:caf\u00e9@", b"ana:caf\xc3\xa9"),
        ("ana:caf%E9@", b"ana:caf\xe9"),
        (":token@", b":token"),
    ],
)
def test_a_login_reaches_the_proxy_byte_for_byte(spelt, sent):
    proxy = upstream_proxies({"HTTPS_PROXY": f"http://{spelt}127.0.0.1:3128"})["https"]
    assert proxy["authorization"] == (sent and f"Basic {base64.b64encode(sent).decode()}")


@pytest.mark.parametrize(
    ("spelt", "exempt"),
    [("*", ["*"]), (".A.test, *.b.test,", ["a.test", "b.test"]), (".,a.test", ["a.test"]), ("*.", [])],
)
def test_only_a_lone_star_takes_every_host_round_the_proxy(spelt, exempt):
    assert upstream_proxies({"NO_PROXY": spelt})["direct"] == exempt
