"""Servers on loopback, with real TLS. Names under `.localhost` lead to them with no resolver."""

import datetime
import ssl
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAMES = ("one.localhost", "two.localhost", "behind.invalid")


def _certificate(name, key, issuer, issuer_key, *extensions):
    now, subject = datetime.datetime.now(datetime.UTC), x509.Name.from_rfc4514_string(f"CN={name}")
    builder = x509.CertificateBuilder(
        issuer or subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - datetime.timedelta(days=1),
        now + datetime.timedelta(days=1),
    )
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    )
    for extension in (*extensions, *identifiers):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(issuer_key, hashes.SHA256())


def make_authority(folder):
    """Returns the authority's certificate, and the servers' key with theirs."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = _certificate(
        "authority", authority_key, None, authority_key, x509.BasicConstraints(True, 0), signs
    )
    names = x509.SubjectAlternativeName([x509.DNSName(name) for name in NAMES])
    leaf = _certificate("server", key, authority.subject, authority_key, names)
    pem = serialization.Encoding.PEM
    (folder / "authority.pem").write_bytes(authority.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(private + leaf.public_bytes(pem))
    return folder / "authority.pem", folder / "server.pem"


class _Files(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.seen.append((self.command, self.path, self.headers))

    def log_message(self, *_):
        pass

    def do_GET(self):
        if not self.path.startswith("/redirect?"):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", self.path.partition("?")[2])
        return self.end_headers()


@contextmanager
def serving(folder, key=None, handler=None):
    """Serves a folder. The server has `server_port`, and `seen`: each request's method, path and headers."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler or partial(_Files, directory=folder))
    server.seen, server.handle_error = [], lambda *_: None
    if key:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(key)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
