import os
import subprocess
from pathlib import Path

import pytest

from tests.support.site import SYSTEM_PATH, sh


class User:
    """Someone with a home folder full of tools, and an agent under the `coding` preset."""

    def __init__(self, site):
        self.site, self.home, self.variables = site, site.user_home, site.extra_environment
        site.use_preset("coding")

    def put(self, path, content="", mode=0o644):
        target = self.home / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content)
        target.chmod(mode)
        return target

    def program(self, path, script="true"):
        return self.put(path, f"#!/bin/sh\n{script}\n", 0o755)

    def link(self, path, target):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).symlink_to(target)

    def on_path(self, *folders):
        self.variables["PATH"] = ":".join([*(str(self.home / each) for each in folders), SYSTEM_PATH])

    def use_real_toolchains(self):
        """Those that `scripts/setup --tests` found or installed."""
        self.variables["PATH"] = os.environ["PATH"]
        for name, default in {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"}.items():
            self.variables[name] = os.environ.get(name, str(Path.home() / default))

    def outside(self, script, **variables):
        environment = self.site.environment | variables
        done = subprocess.run(
            script, shell=True, cwd=self.site.workspace, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    async def inside(self, script, agent=None):
        """With no agent, in a supervisor of its own."""
        if agent is None:
            async with self.site.kernel() as fresh:
                return await self.inside(script, fresh)
        output = (await agent.ok(sh(script, timeoutMs=280_000)))["output"]
        return output["stdout"] + output["stderr"]

    async def tokens_in_sight(self, agent=None):
        """Every `TOKEN-name` that can be read, under either name of the home folder."""
        search = f"grep -Rhos 'TOKEN-[a-z]*' {self.home} ~ | sort -u"
        return (await self.inside(search, agent)).split()


@pytest.fixture
def user(site):
    return User(site)


@pytest.fixture
def equipped(user):
    """A user with stand-ins for the programs whose settings and caches are known."""
    for name in ("npm", "uv", "mvn", "cargo", "go"):
        user.program(f"bin/{name}")
    user.on_path("bin")
    return user
