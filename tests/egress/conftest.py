from types import SimpleNamespace

import pytest

from tests.support.payments import TOKEN, Payments
from tests.support.web import make_authority, serving


@pytest.fixture
def web(site):
    """One folder over TLS and in the clear, under a policy that lists `.localhost`."""
    root = site.folder / "www"
    root.mkdir()
    (root / "a").write_text("hello")
    authority, key = make_authority(site.folder)
    trusting = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
    site.extra_environment |= dict.fromkeys(trusting, str(authority))
    site.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"])
    with serving(root, key) as secure, serving(root) as plain:
        host, plain_host = (f"one.localhost:{each.server_port}" for each in (secure, plain))
        yield SimpleNamespace(
            root=root, key=key, secure=secure, plain=plain, host=host, plain_host=plain_host
        )


@pytest.fixture
def payments(site, web):
    """`use(**keys)` replaces the policy, and keeps the credential `pay` in it."""
    with serving(None, web.key, Payments) as server:
        host = f"one.localhost:{server.server_port}"
        credential = {
            "source": {"env": "PAY_TOKEN"},
            "inject": {"header": "Authorization", "scheme": "Bearer"},
            "hosts": [host],
        }

        def use(credential_keys=(), preset="coding", **keys):
            usual = {"allowLocalhost": True, "allowedDomains": ["localhost"]}
            site.use_preset(preset, credentials={"pay": credential | dict(credential_keys)}, **usual | keys)

        site.extra_environment["PAY_TOKEN"] = TOKEN
        use()
        yield SimpleNamespace(server=server, host=host, url=f"https://{host}", use=use)
