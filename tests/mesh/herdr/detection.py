"""How Herdr tells an agent and its state. These rules share nothing with the mesh's own, on purpose."""

import os
import re
from contextlib import suppress

import psutil

KINDS = {
    *("pi", "claude", "codex", "gemini", "cursor", "devin", "agy", "cline", "omp", "mastracode", "opencode"),
    *("copilot", "kimi", "kiro", "droid", "amp", "grok", "hermes", "kilo", "qodercli", "maki", "qwen"),
}
_LAST_LINES = 12


def kind_of(pid):
    """By HERDR_AGENT, or by the name of the program or of the script that it runs."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        names = [process.environ().get("HERDR_AGENT"), *map(os.path.basename, process.cmdline()[:3])]
        return next((name for name in names if name in KINDS), None)
    return None


def state_of(title, screen):
    """Claude Code's rules, for every kind. None if no rule matches."""
    foot = "\n".join([line for line in screen.lower().splitlines() if line.strip()][-_LAST_LINES:])
    if "esc to cancel" in foot and re.search(
        r"enter to confirm|enter to select|do you want to proceed\?", foot
    ):
        return "blocked"
    if re.match("[\u2800-\u28ff\u25d0-\u25d3]", title) or "esc to interrupt" in foot:
        return "working"
    if title.startswith("✳") or re.search(r"─{3}\n\s*❯", foot):
        return "idle"
    return None
