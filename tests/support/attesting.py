"""Keys, and a project whose gate has passed, for the tests of `gate sign` and `gate check`."""

import base64
import json
import shutil
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from melra.gate.envelope import Envelope
from melra.receipts.signing import Signer
from tests.support.gates import Project

GATE_FILE = '[checks.good]\nargv = ["grep", "-q", "good", "code"]\n'


class Key:
    def __init__(self, path):
        self.key = Ed25519PrivateKey.generate()
        self.signer = Signer(self.key)
        self.private, self.public = path.with_suffix(".pem"), path.with_suffix(".pub")
        self.private.write_bytes(self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        self.public.write_text(self.signer.public_pem)

    def attest(self, statement, path):
        path.write_text(json.dumps(Envelope.around(statement).signed_by(self.signer).to_json()))
        return path


def statement_in(path):
    return json.loads(base64.b64decode(json.loads(path.read_text())["payload"]))


def passed_project(folder, *flags):
    """Its `key` has signed its `attestation`, unless the flags say otherwise."""
    project = Project(folder).start(GATE_FILE, {"code": "good"})
    project.key, project.head = Key(folder / "gate"), project.commit({"code": "very good"})
    done = project.gate(*(flags or ("--key", project.key.private)))
    assert done.code == 0, done.log
    project.attestation = shutil.copy(done.attestation, folder / "passed.json")
    return project


def checked(project, attestation, key, *flags, base="main"):
    done = project.cli("gate", "check", attestation, "--key", key, "--base", base, *flags)
    said = json.loads(done.stdout or "{}")
    codes = [each["code"] for each in said.get("problems", ())] if said else [done.stderr.split(": ")[1]]
    assert said.get("verified", False) == (done.returncode == 0), done.stderr
    return SimpleNamespace(outcome=(done.returncode, *codes), said=said, log=done.stderr)
