"""The README's commands, run as they are written, in a scratch project."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.manual.pages import blocks, read, spans
from tests.support.installing import CHECKOUT
from tests.support.site import MELRA, SYSTEM_PATH

# They install, serve until they are stopped, or take long. Each has the tests that run it, or its like.
RUN_ELSEWHERE = {
    "scripts/demo": "end_to_end/test_scripts.py",
    "scripts/test": "end_to_end/test_scripts.py",
    "uv tool install --link-mode copy .": "end_to_end/test_installed.py",
    "melra setup": "clients",
    "melra doctor": "cli/test_doctor.py",
    "melra demo durable-core": "workflow_doors",
    "melra mesh serve": "mesh",
    "melra serve --http --open": "console",
}
# In the place of Claude Code: it writes one file, through MELRA.
AGENT = """#!/usr/bin/python3
import json, subprocess
bridge = subprocess.Popen(["melra", "connect"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=bridge.stdin, flush=True)
    return "id" in message and bridge.stdout.readline()
hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
send(id=1, method="initialize", params=hello)
send(method="notifications/initialized")
write = {"name": "write_file", "arguments": {"path": "notes.txt", "content": "by the agent"}}
print(send(id=2, method="tools/call", params=write))
"""


def commands():
    text = read("README.md")
    lines = [re.sub(r" +#.*", "", line) for block in blocks(text, "sh") for line in block.splitlines()]
    return lines + [span for span in spans(text) if span.startswith("melra ")]


@pytest.fixture
def shell(site):
    """Runs a line as a new user would: with no variable of MELRA's, and where the last `cd` led."""
    project, programs = site.user_home / "project", site.folder / "programs"
    for folder in (project, programs):
        folder.mkdir()
    (project / "go.mod").write_text("module example.invalid/project\n")
    site.git("init", cwd=project)
    site.git("add", ".", cwd=project)
    site.git("commit", "-m", "Start", cwd=project)
    (programs / "claude").write_text(AGENT)
    (programs / "claude").chmod(0o755)
    environment = {"HOME": str(site.user_home), "PATH": f"{programs}:{Path(MELRA).parent}:{SYSTEM_PATH}"}
    here = site.folder / "here"
    here.write_text(str(site.user_home))

    def run(line):
        argv = ["bash", "-ec", f'{line}\nprintf %s "$PWD" >"$0"', here]
        return subprocess.run(
            argv, cwd=here.read_text(), env=environment, input="", capture_output=True, text=True
        )

    return run


@pytest.mark.slow
def test_the_readmes_commands_do_what_it_says(site, shell):
    notes, printed, had_notes = site.user_home / "project/notes.txt", {}, {}
    for line in commands():
        if line not in RUN_ELSEWHERE:
            done = shell(line)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            printed[line], had_notes[line] = done.stdout, notes.exists()

    assert had_notes["melra jail -- claude"]
    assert "file.write" in printed["melra tasks"]
    assert "+by the agent" in printed["melra diff --since 8h"]
    assert not had_notes["melra undo --since 8h"]
    assert json.loads(printed["melra verify"])["counts"]["receipt"] == 2
    assert notes.with_name("melra-gate.toml").exists()
    assert shell("melra undo --since never").returncode == 1


def test_what_is_not_run_here_is_in_the_readme_and_has_tests():
    assert RUN_ELSEWHERE.keys() - set(commands()) == set()
    assert [tests for tests in RUN_ELSEWHERE.values() if not (CHECKOUT / "tests" / tests).exists()] == []
