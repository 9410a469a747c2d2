"""The envelope, against an independent library, and `melra gate sign`."""

import base64
import json
import re
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
)
from securesystemslib import dsse
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, SSlibKey

from melra.contract.documents import read_document
from melra.contract.errors import MelraError
from melra.gate.envelope import Envelope
from melra.receipts.signing import Signer, TrustedKeys
from tests.support.attesting import Key, checked, passed_project, statement_in
from tests.support.commands import error_code, printed


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return passed_project(tmp_path_factory.mktemp("signing"), "--unsigned")


@pytest.fixture
def unsigned(project, tmp_path):
    return shutil.copy(project.attestation, tmp_path / "attestation.json")


def signer_of(document, key):
    return Envelope.from_json(document).signer_among(TrustedKeys.from_pem(key.public.read_bytes()))


def verify_independently(document, key):
    public = SSlibKey.from_crypto(key.key.public_key(), keyid=key.signer.key_id)
    return dsse.Envelope.from_dict(json.loads(json.dumps(document))).verify([public], 1)


def refusal(action, *arguments):
    with pytest.raises(MelraError) as raised:
        action(*arguments)
    return raised.value.code


def test_signing_needs_no_checkout_no_home_and_no_program(project, unsigned, site):
    assert json.loads(unsigned.read_text())["signatures"] == []
    site.extra_environment = {"PATH": str(site.user_home), "MELRA_GATE_KEY": project.key.private.read_text()}
    said = printed(site.cli("gate", "sign", unsigned, "--head", project.head, "--base", project.base))
    assert (said["keyId"], said["result"]) == (project.key.signer.key_id, "passed")
    assert not site.home.exists()
    assert not [*site.user_home.iterdir(), *site.workspace.iterdir()]
    assert verify_independently(json.loads(unsigned.read_text()), project.key)
    assert checked(project, unsigned, project.key.public).outcome == (0,)


def test_an_envelope_that_securesystemslib_signed_is_accepted(project, unsigned):
    theirs = dsse.Envelope.from_dict(json.loads(unsigned.read_text()))
    theirs.sign(CryptoSigner(project.key.key))
    document = theirs.to_dict()
    assert document["signatures"][0]["keyid"] != project.key.signer.key_id
    assert signer_of(document, project.key) == project.key.signer.key_id


def test_a_changed_payload_fails_here_and_in_securesystemslib(project, unsigned):
    signed = Envelope.around(statement_in(unsigned)).signed_by(project.key.signer)
    assert verify_independently(signed.to_json(), project.key)
    assert signer_of(signed.to_json(), project.key)
    changed = signed._replace(payload=signed.payload.replace(project.head.encode(), b"0" * 40)).to_json()
    assert refusal(signer_of, changed, project.key) == "signature_invalid"
    with pytest.raises(VerificationError):
        verify_independently(changed, project.key)


def test_a_second_key_adds_its_signature_and_the_same_key_does_not(project, unsigned, tmp_path):
    other, envelope = Key(tmp_path / "other"), Envelope.around(statement_in(unsigned))
    for key in (project.key, other, project.key):
        envelope = envelope.signed_by(key.signer)
    assert len(envelope.signatures) == 2
    assert all(verify_independently(envelope.to_json(), key) for key in (project.key, other))


def test_the_payload_is_an_in_toto_v1_statement_about_the_tree(project, unsigned):
    statement, tree = statement_in(unsigned), project.git("rev-parse", "HEAD^{tree}").strip()
    assert json.loads(unsigned.read_text())["payloadType"] == "application/vnd.in-toto+json"
    assert statement.keys() == {"_type", "subject", "predicateType", "predicate"}
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["subject"] == [{"name": "head", "digest": {"gitTree": tree}}]
    assert statement["predicateType"] == "urn:melra:gate:v1"
    # The specification has a reader ignore what it does not know.
    statement["subject"][0]["digest"]["later"] = "abc"
    statement["predicate"]["later"] = statement["later"] = True
    assert Envelope.around(statement).claims.tree.id == tree


@pytest.mark.parametrize("flag", ["head", "base"])
def test_another_commit_is_not_signed_for(project, unsigned, site, flag):
    done = site.cli("gate", "sign", unsigned, "--key", project.key.private, f"--{flag}", "0" * 40)
    assert error_code(done) == f"attestation_{flag}_mismatch"
    assert unsigned.read_bytes() == project.attestation.read_bytes()


def test_a_link_is_not_replaced(project, unsigned, site):
    (link := site.folder / "link").symlink_to(unsigned)
    done = site.cli("gate", "sign", link, "--key", project.key.private)
    assert (error_code(done), link.is_symlink()) == ("attestation_unreadable", True)


def test_a_missing_or_misplaced_key_is_refused_and_not_printed(project, unsigned, site):
    assert error_code(site.cli("gate", "sign", unsigned)) == "private_key_required"
    pem = project.key.private.read_text()
    for secret in (pem, base64.b64encode(pem.encode()).decode()):
        done = site.cli("gate", "sign", unsigned, f"--key={secret}")
        assert (error_code(done), secret[30:80] in done.stderr) == ("usage", False)


AS_STORED = {
    "no last line end": lambda pem: pem.strip().encode(),
    "CRLF": lambda pem: pem.replace("\n", "\r\n").encode(),
    "escaped": lambda pem: pem.replace("\n", "\\r\\n").encode(),
    "quoted": lambda pem: json.dumps(pem).encode(),
    "spaces": lambda pem: pem.replace("\n", " ").encode(),
    "one line": lambda pem: pem.replace("\n", "").encode(),
    "base64": lambda pem: base64.b64encode(pem.encode()),
    "wrapped base64": lambda pem: base64.encodebytes(pem.encode()),
    "BOM": lambda pem: pem.encode("utf-8-sig"),
    "UTF-16": lambda pem: pem.encode("utf-16"),
}


@pytest.mark.parametrize("form", AS_STORED)
def test_a_key_is_read_as_ci_settings_store_it(tmp_path, form):
    key = Key(tmp_path / "key")
    assert Signer.from_pem(AS_STORED[form](key.private.read_text()), "It").key_id == key.signer.key_id


def test_any_other_key_is_refused(tmp_path):
    key, pem = Key(tmp_path / "key"), (Encoding.PEM, PrivateFormat.PKCS8)
    for data in (
        b"",
        b"\xff\xfe\xfd",
        key.public.read_bytes(),
        key.private.read_bytes()[:60],
        key.private.read_bytes() + Key(tmp_path / "second").private.read_bytes(),
        key.key.private_bytes(*pem, BestAvailableEncryption(b"password")),
        ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem, NoEncryption()),
    ):
        assert refusal(Signer.from_pem, data, "It") == "private_key_invalid"


def read(path):
    envelope = Envelope.from_json(read_document(path, what="attestation"))
    return envelope, envelope.claims


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_an_attestation_reads_the_same_however_it_was_saved(project, unsigned, encoding):
    unsigned.write_bytes(unsigned.read_text().replace("\n", "\r\n").encode(encoding))
    assert read(unsigned) == read(project.attestation)


def with_payload(edit):
    def edited(text):
        envelope = Envelope.from_json(json.loads(text))
        return json.dumps(envelope._replace(payload=edit(envelope.payload)).to_json())

    return edited


MALFORMED = {
    "empty": (lambda text: "", "malformed"),
    "cut short": (lambda text: text[:200], "malformed"),
    "two payloads": (lambda text: text.replace("{", '{"payload": "",', 1), "malformed"),
    "huge": (lambda text: text + " " * 4_000_000, "too_large"),
    "deep": (lambda text: "[" * 100_000, "too_deep"),
    "another type": (lambda text: text.replace("in-toto", "other"), "invalid"),
    "not base64": (lambda text: text.replace('"payload": "', '"payload": "é'), "invalid"),
    "odd signatures": (lambda text: text.replace("[]", "[1]"), "invalid"),
    "many signatures": (lambda text: text.replace("[]", json.dumps([{"sig": ""}] * 101)), "invalid"),
    "binary payload": (with_payload(lambda data: b"\xff"), "invalid"),
    "deep payload": (with_payload(lambda data: b"[" * 100_000), "invalid"),
    "a comment": (with_payload(lambda data: data + b"// fine"), "invalid"),
    "two results": (
        with_payload(lambda data: data.replace(b'"result"', b'"result":"x","result"')),
        "invalid",
    ),
    "another predicate": (with_payload(lambda data: data.replace(b"gate:v1", b"gate:v2")), "invalid"),
    "another subject": (with_payload(lambda data: re.sub(rb'(gitTree":")\w', rb"\1x", data)), "invalid"),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_what_is_not_an_attestation_gets_a_code(unsigned, fault):
    edit, code = MALFORMED[fault]
    unsigned.write_text(edit(unsigned.read_text()))
    assert refusal(read, unsigned) == f"attestation_{code}"
