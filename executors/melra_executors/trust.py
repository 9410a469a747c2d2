"""Whom a TLS client believes: the authorities that it is given, and no others."""

from __future__ import annotations

import ssl
from contextlib import suppress

from melra_executors.failure import Failure


def client_context(authorities: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    # With none, no server is believed.
    with suppress(ssl.SSLError, ValueError):
        context.load_verify_locations(cadata=authorities)
    return context


def untrusted(host: str, error: ssl.SSLError) -> Failure:
    why = getattr(error, "verify_message", None) or error.reason or "the handshake failed"
    return Failure(
        "destination_tls_failed",
        f"TLS with {host} failed, so nothing was sent: {why.rstrip('.')}.",
        "If its authority is a private one, the operator can name that in SSL_CERT_FILE.",
    )
