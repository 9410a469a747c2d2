"""Backends, the warm pool and the pipe to an executor."""
