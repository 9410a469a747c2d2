"""Run in a mount namespace of its own: tries an operation on a full disk, and again with room."""

import errno
import itertools
import json
import sys
from pathlib import Path

import trio

from melra_executors import linux
from tests.support.site import Site
from tests.support.trees import sh, snapshot


def fill(folder, content):
    folder.mkdir()
    try:
        for number in itertools.count():
            (folder / str(number)).write_bytes(content)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


async def main(folder, short_of, operation):
    site = Site(Path(folder))
    linux.mount("tmpfs", str(site.workspace), "tmpfs", 0, "size=256k,nr_inodes=200")
    sh(site.workspace, "echo old > a; echo old > b")
    fill(site.workspace / "filler", bytes(4096) if short_of == "bytes" else b"")
    # Room for a part of the change, so that it fails midway.
    (site.workspace / "filler/0").unlink()
    before = snapshot(site.workspace, times=True)
    async with site.kernel() as agent:
        full = await agent.do(json.loads(operation))
        unchanged = snapshot(site.workspace, times=True) == before
        sh(site.workspace, "rm -r filler")
        with_room = await agent.do(json.loads(operation))
    print(json.dumps({"full": full, "unchanged": unchanged, "withRoom": with_room}))


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
