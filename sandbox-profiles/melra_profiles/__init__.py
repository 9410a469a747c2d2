"""Sandbox profiles, as data: each mount, flag and system call rule with its reason."""
