"""`melra verify` shows its progress on a terminal, and nowhere else."""

import fcntl
import json
import os
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
import trio

from melra.store.store import open_store
from tests.support.records import sql
from tests.support.site import MELRA, Site

ENTRIES = 1250
ERASED = "\r\x1b[K"


async def fill(site):
    def add(records):
        for _ in range(ENTRIES):
            records.chain.add("denial", "/w", "me", {})

    async with open_store(site.home, site.environment, create=True) as store:
        await store.write(add)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("long"))
    trio.run(fill, site)
    (site.folder / "export").write_text(site.cli("export", "--all").stdout)
    return site


def on_a_pty(site, *arguments, columns=100, stdin=b"", **environment):
    """What reached the terminal, which is only standard error, and what was printed."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with open(ours, "rb", buffering=0) as terminal:
        with open(theirs, "wb") as stderr:
            options = {"env": site.environment | environment, "input": stdin, "timeout": 120}
            done = subprocess.run([MELRA, "verify", *arguments], stdout=-1, stderr=stderr, **options)
        shown = b""
        # A terminal ends in an error.
        with suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    return shown.decode(), done.stdout


def test_the_bar_shows_how_far_the_store_is_checked_and_is_erased(long):
    shown, printed = on_a_pty(long)
    assert re.match(r"\r 80% \[#{24}\.{6}\] 1,000 entries, \d+:\d\d left\x1b\[K\rChecking the tasks", shown)
    assert shown.endswith(ERASED)
    assert json.loads(printed)["entries"] == ENTRIES


def test_a_file_has_a_bar_that_fits_the_terminal(long):
    shown, _ = on_a_pty(long, long.folder / "export", columns=20)
    assert re.fullmatch(rf"\r [89]\d% \[#{{13}}\x1b\[K{re.escape(ERASED)}", shown)


def test_input_of_unknown_length_has_a_count(long):
    shown, _ = on_a_pty(long, "-", stdin=(long.folder / "export").read_bytes())
    assert shown == f"\r1,000 entries\x1b[K{ERASED}"


def test_there_is_none_in_a_pipe_or_on_a_dumb_terminal(long):
    done = long.cli("verify")
    assert (done.returncode, done.stderr) == (0, "")
    assert on_a_pty(long, TERM="dumb")[0] == ""


def test_an_error_has_the_line_to_itself(site):
    trio.run(fill, site)
    sql(site, "DELETE FROM chain_entries WHERE sequence = ?", ENTRIES - 1)
    bar, _, rest = on_a_pty(site)[0].rpartition(ERASED)
    assert "1,000 entries" in bar
    assert rest.startswith("melra: entry_missing")
