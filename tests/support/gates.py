"""A repository with a gate file on `main`, and a change on `change`."""

import base64
import json
from types import SimpleNamespace

from tests.support.site import Site


class Project(Site):
    def __init__(self, folder):
        super().__init__(folder)
        self.output = folder / "reports"
        self.git("init")

    def commit(self, files=(), message="Change"):
        """None deletes a file, and a script is made executable. Gives the commit's id."""
        for path, content in dict(files).items():
            if content is None:
                (self.workspace / path).unlink()
            else:
                self.put(path, content, 0o755 if content[:2] in ("#!", b"#!") else None)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD").strip()

    def start(self, gate_file, files=()):
        self.base = self.commit({"melra-gate.toml": gate_file, **dict(files)}, "Base")
        self.git("checkout", "-b", "change")
        return self

    def gate(self, *flags, base="main"):
        done = self.cli("gate", "run", "--base", base, "--output", self.output, *flags)
        attestation = self.output / "attestation.json"
        statement = attestation.exists() and json.loads(
            base64.b64decode(json.loads(attestation.read_text())["payload"])
        )
        predicate = statement["predicate"] if statement else {}
        return SimpleNamespace(
            code=done.returncode,
            log=done.stderr,
            stdout=done.stdout,
            attestation=attestation,
            predicate=predicate,
            reasons=[each["code"] for each in predicate.get("reasons", ())],
        )
