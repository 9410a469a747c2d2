"""Checks on this host and this installation. A new part of MELRA adds its own to `examination.py`."""
