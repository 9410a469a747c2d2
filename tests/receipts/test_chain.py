import base64
import hashlib
import json

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from melra.contract.errors import MelraError
from melra.receipts.chain import Head, append, read_head
from melra.receipts.signing import Signer, TrustedKeys

SIGNER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
TRUSTED = TrustedKeys.from_pem(SIGNER.public_pem.encode())
BODY = {"type": "receipt", "workspace": "/w", "owner": "local"}
START = Head.start("c")


def test_a_stranger_can_verify_a_receipt_with_two_libraries():
    first = append(START, BODY, SIGNER)
    receipt = json.loads(append(first.head, BODY | {"target": "é\n", "score": 1.0}, SIGNER).line)

    signature = receipt.pop("signature")
    key = load_pem_public_key(SIGNER.public_pem.encode())
    key.verify(base64.b64decode(signature["value"]), rfc8785.dumps(receipt))

    previous = hashlib.sha256(rfc8785.dumps(json.loads(first.line))).hexdigest()
    assert receipt["chain"] == {"id": "c", "sequence": 2, "previous": previous}


def test_the_formats_are_frozen():
    appended = append(START, BODY, SIGNER)
    assert appended.entry["chain"] == {"id": "c", "sequence": 1, "previous": "0" * 64}
    assert json.loads(appended.line) == appended.entry
    assert appended.head.digest == "3ff58aae3a18435a070e5d53d9d674e844a1c6e1b85dd8a7fc000e03bcf56cbd"
    head_digest = hashlib.sha256(appended.signed_head.encode()).hexdigest()
    assert head_digest == "be4ea8b3612d155f086cb547f1a3bb14efa6efd5897aae04dee6e5d3b9724f08"
    assert read_head(appended.signed_head, TRUSTED) == appended.head


@pytest.mark.parametrize(
    "change",
    [
        {"type": "head"},
        {"owner": None},
        {"workspace": 1},
        {"chain": {}},
        {"signature": {}},
        {"x": float("nan")},
        {"x": "\udc80"},
        {"x": json.loads("[" * 126 + "]" * 126)},
    ],
)
def test_a_body_that_would_not_check_is_refused(change):
    fine = BODY | {"type": "from_a_later_release", "x": json.loads("[" * 125 + "]" * 125)}
    assert append(START, fine, SIGNER).head.sequence == 1
    with pytest.raises(MelraError, match="entry_invalid"):
        append(START, BODY | change, SIGNER)


@pytest.mark.parametrize(
    "change",
    [
        {"type": "receipt"},
        {"schemaVersion": "2.0.0"},
        {"chain": None},
        {"chain": {"id": "c", "sequence": True, "digest": "0" * 64}},
    ],
)
def test_a_signed_document_is_not_yet_a_head(change):
    assert read_head(json.dumps(SIGNER.sign(START.to_document())), TRUSTED) == START
    with pytest.raises(MelraError, match="head_invalid"):
        read_head(json.dumps(SIGNER.sign(START.to_document() | change)), TRUSTED)
