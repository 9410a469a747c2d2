"""The world that effects act on, and the store, both seen from outside MELRA."""

import errno
import json
import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from melra_executors.removal import remove_tree

_POLICY = {
    "preset": "coding",
    "allowLocalhost": True,
    "allowedDomains": ["127.0.0.1"],
    # Or killing executors would soon have every command refused.
    "circuitBreaker": {"cooldownMs": 1000, "threshold": 100},
}
# Time for a kill to fall between an effect and the news of it.
_ANSWER_DELAY_S = 0.02
_BORROWED_BYTES = 16 << 10


class _Counting(BaseHTTPRequestHandler):
    server: "Target"

    def do_POST(self) -> None:
        self.server.posts.append(self.path[1:])
        time.sleep(_ANSWER_DELAY_S)
        self.send_response(201)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Target(ThreadingHTTPServer):
    """Counts every POST, and knows nothing of idempotency."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Counting)
        self.posts: list[str] = []
        self.host = f"127.0.0.1:{self.server_port}"

    def handle_error(self, *_: object) -> None:
        """Its callers get killed."""


class Site:
    def __init__(self, scratch: Path, home_disk: Path, workspace_disk: Path, target: Target) -> None:
        self.home, self.workspace = home_disk / "home", workspace_disk / "workspace"
        self.log, self.target = scratch / "log", target
        self.workspace.mkdir()
        self.log.write_text("")
        (scratch / "user").mkdir(exist_ok=True)
        (scratch / "policy.json").write_text(json.dumps(_POLICY))
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(scratch / "user"),
            "MELRA_HOME": str(self.home),
            "MELRA_WORKSPACE": str(self.workspace),
            "MELRA_POLICY": str(scratch / "policy.json"),
        }

    def put(self, folder: str, files: Mapping[str, str]) -> None:
        for name, content in files.items():
            while not self._try_to_put(self.workspace / folder / name, content):
                filler = filler_beside(self.workspace)
                os.truncate(filler, filler.stat().st_size - _BORROWED_BYTES)

    def _try_to_put(self, path: Path, content: str) -> bool:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            return False
        return True

    def files(self, folder: str) -> dict[str, str]:
        """All of them, so that a stray draft shows. A folder shows only if it is empty."""
        found, root = {}, self.workspace / folder
        for path in root.rglob("*"):
            if path.is_file():
                found[str(path.relative_to(root))] = path.read_text()
            elif not any(path.iterdir()):
                found[str(path.relative_to(root))] = "an empty folder"
        return found

    def marks(self, folder: str) -> Counter[tuple[int, int]]:
        """These change if a file is written again, even with the same content."""
        statuses = (path.stat() for path in (self.workspace / folder).rglob("*"))
        return Counter((status.st_ino, status.st_ctime_ns) for status in statuses)

    def connect(self, mode: str = "ro", timeout_s: float = 0) -> closing[sqlite3.Connection]:
        address = f"{(self.home / 'melra.sqlite').as_uri()}?mode={mode}"
        return closing(sqlite3.connect(address, uri=True, timeout=timeout_s, isolation_level=None))

    def documents(self, query: str) -> list[dict[str, Any]]:
        with self.connect(timeout_s=60) as store:
            return [json.loads(text) for (text,) in store.execute(query)]


def filler_beside(folder: Path) -> Path:
    return folder.with_name("filler")


@contextmanager
def open_site(scratch: Path, home_disk: Path, workspace_disk: Path) -> Iterator[Site]:
    with Target() as target:
        threading.Thread(target=target.serve_forever, args=(0.05,), daemon=True).start()
        site = Site(scratch, home_disk, workspace_disk, target)
        try:
            yield site
        finally:
            target.shutdown()
            for folder in (site.home, site.workspace):
                with suppress(FileNotFoundError):
                    remove_tree(str(folder))
