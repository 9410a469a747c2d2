import base64
import hashlib

import pytest
import rfc8785
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given, settings
from hypothesis import strategies as st

from melra.contract.errors import MelraError
from melra.receipts.signing import Signer, TrustedKeys

SIGNER, OTHER = Signer.generate(), Signer.generate()
TRUSTED = TrustedKeys.from_pem(SIGNER.public_pem.encode())
SIGNED = SIGNER.sign({"a": 1, "z": "é"})
VALUE = SIGNED["signature"]["value"]
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493


def with_signature(**fields):
    return SIGNED | {"signature": SIGNED["signature"] | fields}


def with_unreduced_scalar():
    raw = base64.b64decode(VALUE)
    scalar = int.from_bytes(raw[32:], "little") + GROUP_ORDER
    return with_signature(value=base64.b64encode(raw[:32] + scalar.to_bytes(32, "little")).decode())


def test_the_key_id_is_the_start_of_the_raw_keys_digest():
    raw = ser.load_pem_public_key(SIGNER.public_pem.encode()).public_bytes_raw()
    assert SIGNER.key_id == hashlib.sha256(raw).hexdigest()[:16]


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dictionaries(st.text() | st.sampled_from(["signature", "signatures", "signatur"]), st.integers(0, 9))
)
def test_the_spliced_encoding_is_canonical_and_verifies(document):
    signed, encoded = SIGNER.sign_and_encode(document)
    TRUSTED.check(signed)
    assert encoded == rfc8785.dumps(signed)


@pytest.mark.parametrize(
    ("document", "code"),
    [
        (SIGNED | {"a": 2}, "signature_invalid"),
        (SIGNED | {"b": "\ud800"}, "signature_invalid"),
        (with_unreduced_scalar(), "signature_invalid"),
        ({"a": 1}, "signature_missing"),
        (SIGNED | {"signature": None}, "signature_malformed"),
        (with_signature(note="x"), "signature_malformed"),
        (with_signature(algorithm="none"), "signature_malformed"),
        (with_signature(keyId=[]), "signature_malformed"),
        (with_signature(value=VALUE + "\n"), "signature_malformed"),
        (with_signature(value=VALUE[:-2]), "signature_malformed"),
        (with_signature(value=VALUE[:85] + chr(ord(VALUE[85]) + 1) + "=="), "signature_malformed"),
        (OTHER.sign(SIGNED), "signature_key_unknown"),
        (with_signature(value=OTHER.sign(SIGNED)["signature"]["value"]), "signature_invalid"),
    ],
)
def test_a_bad_signature_is_refused(document, code):
    TRUSTED.check(with_signature())
    with pytest.raises(MelraError) as caught:
        TRUSTED.check(document)
    assert caught.value.code == code


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_keys_are_read_as_people_save_them(encoding):
    text = f"Voilà:\n{SIGNER.public_pem}\nand\n  {OTHER.public_pem}bye".replace("\n", "\r\n")
    assert TrustedKeys.from_pem(text.encode(encoding)).key_ids == sorted([SIGNER.key_id, OTHER.key_id])


PRIVATE_PEM = ed25519.Ed25519PrivateKey.generate().private_bytes(
    ser.Encoding.PEM, ser.PrivateFormat.PKCS8, ser.NoEncryption()
)
EC_KEY = ec.generate_private_key(ec.SECP256R1()).public_key()
PUBLIC_PEM = SIGNER.public_pem.encode()


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (PUBLIC_PEM + PRIVATE_PEM, "public_key_is_private"),
        (
            EC_KEY.public_bytes(ser.Encoding.PEM, ser.PublicFormat.SubjectPublicKeyInfo),
            "public_key_unsupported",
        ),
        (PUBLIC_PEM.replace(b"PUBLIC KEY", b"CERTIFICATE"), "public_key_unsupported"),
        (PUBLIC_PEM + PUBLIC_PEM[:50], "public_key_invalid"),
        (PUBLIC_PEM.replace(b"MCow", b"\xff"), "public_key_invalid"),
        (b"", "public_key_invalid"),
    ],
    ids=["private", "ec", "certificate", "cut", "damaged", "empty"],
)
def test_other_key_files_are_explained(data, code):
    with pytest.raises(MelraError) as caught:
        TrustedKeys.from_pem(data)
    assert caught.value.code == code
