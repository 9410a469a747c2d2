"""Serve many callers over HTTP, on a loopback port or a Unix socket."""

from melra.serve.web.accepting import serve_socket

__all__ = ["serve_socket"]
