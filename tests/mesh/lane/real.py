"""A user who has run one real client under `melra jail`, and a tmux that has only loopback and the model."""

import sys
from contextlib import contextmanager
from pathlib import Path

from tests.clients_real.clients import CLIENTS
from tests.clients_real.model import PORT
from tests.clients_real.user import OFFLINE_USER, PROGRAMS
from tests.mesh.lane.lanes import hosting
from tests.support.installing import CHECKOUT
from tests.support.pause import eventually
from tests.support.sandboxes import on_altered_host
from tests.support.site import SYSTEM_PATH

NAMES = {"claude": "claude-code", "codex": "codex", "gemini": "gemini", "opencode": "opencode"}
_MODELS = {"GEMINI_MODEL": "gemini-2.5-flash"}


def with_real_client(site, kind):
    """It trusts no folder of the test's."""
    assert PROGRAMS.exists(), f"{PROGRAMS} is missing: run `scripts/setup --tests`"
    client = CLIENTS[NAMES[kind]]
    site.extra_environment |= {"PATH": f"{PROGRAMS}:{SYSTEM_PATH}", **client.environment, **_MODELS}
    site.set_policy(jail={"hosts": [f"127.0.0.1:{PORT}"]})
    files = client.settings(Path("/elsewhere")) if kind in ("codex", "opencode") else {}
    if kind == "opencode":
        files[".config/opencode/opencode.jsonc"] = '{"model": "anthropic/scripted"}'
    for name, text in files.items():
        path = site.home / "jails" / kind / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    site.home.mkdir(exist_ok=True)
    site.home.chmod(0o700)
    return site


@contextmanager
def hosting_offline(site, kind):
    with hosting(with_real_client(site, kind), on_altered_host(OFFLINE_USER)) as host:
        model = host.open(CHECKOUT, sys.executable, "-m", "tests.mesh.lane.talker", NAMES[kind])
        eventually(lambda: "listening" in model.screen(), model.screen)
        yield host
