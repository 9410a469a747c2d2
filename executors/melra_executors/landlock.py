"""Landlock, which narrows a process to some folders of what its sandbox mounts."""

from __future__ import annotations

import os

from melra_executors import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _RULE_PATH_BENEATH = 1, 1

EXECUTE, READ_FILE, READ_FOLDER = 1 << 0, 1 << 2, 1 << 3
READ = READ_FILE | READ_FOLDER
# Everything up to TRUNCATE but running programs and making devices.
WRITE = ((1 << 15) - 1) & ~(EXECUTE | 1 << 6 | 1 << 11)
CONNECT_TO_SOCKET = 1 << 16
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

# Version 1 forbids every rename between folders, which ordinary work needs.
USABLE_FROM = 2
SOCKETS_FROM = 9


def version() -> int:
    try:
        return linux.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(abi: int, rules: list[tuple[int, int]]) -> None:
    """From now on allow only each (descriptor, access) pair, and nothing outside this domain."""
    if abi < USABLE_FROM:
        return
    handled = (1 << (15 if abi >= 3 else 14)) - 1
    if abi >= SOCKETS_FROM:
        handled |= CONNECT_TO_SOCKET
    scoped = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0
    attributes = linux.words(handled, 0, scoped)
    ruleset = linux.syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for fd, access in rules:
            linux.syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, linux.words(access & handled, fd), 0)
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        linux.syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
