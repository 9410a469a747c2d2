"""The operator's own proxy and certificate authorities, from the supervisor's environment."""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote_to_bytes, urlsplit

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)
_MAX_BUNDLE_BYTES = 4 << 20
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def upstream_proxies(environment: Mapping[str, str]) -> JsonObject:
    def setting(name: str) -> str:
        return (environment.get(name) or environment.get(name.upper()) or "").strip()

    names = re.split(r"[,\s]+", setting("no_proxy").lower())
    exempt = list(filter(None, (each if each == "*" else each.lstrip("*.") for each in names)))
    return {name: _proxy(f"{name}_proxy", setting(f"{name}_proxy")) for name in ("http", "https")} | {
        "direct": exempt
    }


def _proxy(name: str, value: str) -> JsonObject | None:
    if not value:
        return None
    with suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        if url.scheme == "http" and url.hostname:
            login = unquote_to_bytes(f"{url.username or ''}:{url.password or ''}")
            authorization = None if login == b":" else f"Basic {base64.b64encode(login).decode()}"
            return {"host": url.hostname, "port": url.port or 80, "authorization": authorization}
    # Going round it could be against the rules of the operator's network.
    raise MelraError(
        f"setting_invalid:{name.upper()}",
        f"{name.upper()} is not an http:// URL, the one kind of proxy that MELRA can go through.",
        "Correct it, or unset it for MELRA.",
    )


def certificate_bundles(environment: Mapping[str, str], also: str = "") -> dict[str, str]:
    """What each variable's file is to hold in a sandbox. With another authority, every program needs one."""
    if also:
        return dict.fromkeys(_BUNDLE_VARIABLES, all_authorities(environment) + also)
    return {name: text for name in _BUNDLE_VARIABLES if (text := _certificates(environment.get(name, "")))}


def all_authorities(environment: Mapping[str, str]) -> str:
    system = next(filter(None, map(_certificates, _SYSTEM_BUNDLES)), "")
    return "".join(dict.fromkeys([system, *certificate_bundles(environment).values()]))


def own_authorities(environment: Mapping[str, str]) -> list[str]:
    """Each certificate that the operator's variables or the system's bundle hold."""
    return list(dict.fromkeys(_CERTIFICATE.findall(all_authorities(environment))))


def _certificates(path: str) -> str:
    """Those alone: such a file can hold a private key too."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, errors="replace") as file:
            return "".join(f"{each}\n" for each in _CERTIFICATE.findall(file.read(_MAX_BUNDLE_BYTES)))
    return ""
