"""A repository with a gate file on `main`, and a change on `change`."""

import base64
import io
import json
import os
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from melra.cli.gating.run import run
from tests.support.site import Site


def checks(**scripts):
    """A gate file whose checks are these shell commands."""
    return "".join(
        f"[checks.{name}]\nargv = {json.dumps(['sh', '-ec', script])}\n" for name, script in scripts.items()
    )


class Project(Site):
    def __init__(self, folder):
        super().__init__(folder)
        self.output = folder / "reports"
        self.git("init")

    def commit(self, files=(), message="Change"):
        """None deletes a file, a Path makes a link, and a script is made executable. Gives the id."""
        for path, content in dict(files).items():
            if content is None:
                (self.workspace / path).unlink()
            elif isinstance(content, Path):
                self.link(path, content)
            else:
                self.put(path, content, 0o755 if content[:2] in ("#!", b"#!") else None)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD").strip()

    def link(self, path, target):
        """In place of whatever is there."""
        place = self.workspace / path
        if place.is_dir():
            shutil.rmtree(place)
        place.unlink(missing_ok=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(target)

    def start(self, gate_file, files=()):
        self.base = self.commit({"melra-gate.toml": gate_file, **dict(files)}, "Base")
        self.git("checkout", "-b", "change")
        return self

    def gate(self, *flags, base="main"):
        done = self.cli("gate", "run", "--base", base, "--output", self.output, *flags)
        return self.outcome(done.returncode, done.stderr, done.stdout)

    def quick_gate(self, base="main", **options):
        """In this process, which saves loading MELRA again."""
        with (
            mock.patch.dict(os.environ, self.environment, clear=True),
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
        ):
            code = run(base=base, output=self.output, **options)
        return self.outcome(code, stderr.getvalue(), stdout.getvalue())

    def outcome(self, code, log, stdout=""):
        attestation = self.output / "attestation.json"
        statement = attestation.exists() and json.loads(
            base64.b64decode(json.loads(attestation.read_text())["payload"])
        )
        predicate = statement["predicate"] if statement else {}
        return SimpleNamespace(
            code=code,
            log=log,
            stdout=stdout,
            attestation=attestation,
            predicate=predicate,
            statuses={each["name"]: each["status"] for each in predicate.get("checks", ())},
            reasons=[each["code"] for each in predicate.get("reasons", ())],
        )
