"""Lets a coordinating agent start, direct, verify and close other coding agents."""
