"""Serve many callers over HTTP, on a loopback port or a Unix socket."""
