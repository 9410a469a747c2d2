"""Ed25519 signatures over the RFC 8785 form of a JSON object."""

import base64
import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final, NamedTuple, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_der_private_key,
    load_der_public_key,
)

from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.receipts.reading import encoding_of

ALGORITHM: Final = "ed25519"
DISTRUST: Final = "Do not rely on this copy. Get another from its source, or restore it from a backup."

_SIGNATURE_FIELDS: Final = {
    "algorithm": re.compile(ALGORITHM),
    "keyId": re.compile("[0-9a-f]{16}"),
    # 64 bytes leave four spare bits in the last digit. They must be zero, so a signature has one spelling.
    "value": re.compile("[A-Za-z0-9+/]{85}[AQgw]=="),
}
# None of those fields can hold a character that JSON would escape.
_WELL_FORMED_MEMBER: Final = '"signature":{{"algorithm":"{algorithm}","keyId":"{keyId}","value":"{value}"}}'
_PEM_BEGIN: Final = re.compile("-----BEGIN ([A-Z0-9 ]{1,50})-----")
_PEM_PUBLIC_KEY: Final = re.compile("-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----")
_PEM_PRIVATE_KEY: Final = re.compile("-----BEGIN PRIVATE KEY-----([^-]*)-----END PRIVATE KEY-----")
# PEM allows any text between its blocks, so other tools read a file with these lines too.
_RETIREMENT: Final = re.compile(r"Key ([0-9a-f]{16}) was retired at entry ([0-9]{1,16}) of chain ([\w-]+)\.")
_GET_THE_KEY: Final = "Use the output of `melra key` from the host that signed."


def key_id_of(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def _pem_of(key: Ed25519PublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


class Signer:
    def __init__(self, private_key: Ed25519PrivateKey) -> None:
        self._private_key = private_key
        self.key_id = key_id_of(private_key.public_key())
        self.public_pem = _pem_of(private_key.public_key())

    @classmethod
    def generate(cls) -> Self:
        return cls(Ed25519PrivateKey.generate())

    @classmethod
    def from_pem(cls, data: bytes, source: str) -> Self:
        """Also as a CI's settings hold one: with its line ends escaped or lost, or all of it in base64."""
        text = re.sub(r"\\[rn]", " ", data.decode(encoding_of(data), errors="replace"))
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            if "-----BEGIN" not in text:
                text = base64.b64decode(text.removeprefix("\ufeff")).decode()
            [body] = _PEM_PRIVATE_KEY.findall(text)
            key = load_der_private_key(base64.b64decode("".join(body.split()), validate=True), None)
            if isinstance(key, Ed25519PrivateKey):
                return cls(key)
        cause = f"{source} does not hold one unencrypted Ed25519 private key in PEM."
        raise MelraError("private_key_invalid", cause, "`openssl genpkey -algorithm ed25519` makes one.")

    def sign_bytes(self, data: bytes) -> bytes:
        return self._private_key.sign(data)

    def sign(self, document: JsonObject) -> JsonObject:
        """A shallow copy of the document with its `signature`, in place of any that it had."""
        return self.sign_and_encode(document)[0]

    def sign_and_encode(self, document: JsonObject) -> tuple[JsonObject, bytes]:
        """The signed document and its canonical form, for the price of encoding it once."""
        before, after = _around_signature(document)
        value = base64.b64encode(self._private_key.sign(_object(before, after))).decode()
        signature = {"signature": {"algorithm": ALGORITHM, "keyId": self.key_id, "value": value}}
        return document | signature, _object(before, _members(signature), after)


def _around_signature(document: JsonObject) -> tuple[bytes, bytes]:
    """The members that come before a signature in the canonical form, and those that come after."""
    return (
        _members({key: value for key, value in document.items() if key < "signature"}),
        _members({key: value for key, value in document.items() if key > "signature"}),
    )


def _members(document: JsonObject) -> bytes:
    return canonical(document)[1:-1]


def _object(*members: bytes) -> bytes:
    return b"{%b}" % b",".join(filter(None, members))


class Retirement(NamedTuple):
    """The last place in its chain that a key may sign for."""

    key_id: str
    sequence: int
    chain_id: str

    @property
    def line(self) -> str:
        return f"Key {self.key_id} was retired at entry {self.sequence} of chain {self.chain_id}.\n"

    def check(self, document: JsonObject, subject: str) -> None:
        place = chain if isinstance(chain := document.get("chain"), dict) else {}
        sequence = place.get("sequence")
        if place.get("id") != self.chain_id or type(sequence) is not int or sequence > self.sequence:
            raise self.refusal(subject)

    def refusal(self, subject: str) -> MelraError:
        cause = f"{subject} is signed by the key {self.key_id}, which was retired at entry {self.sequence}."
        return MelraError("signature_key_retired", cause, DISTRUST)


class TrustedKeys:
    def __init__(self, keys: Iterable[Ed25519PublicKey], retirements: Iterable[Retirement] = ()) -> None:
        self._keys = {key_id_of(key): key for key in keys}
        # Of two for one key, the earlier holds.
        self.retired = {each.key_id: each for each in sorted(retirements, reverse=True)}

    @classmethod
    def from_pem(cls, data: bytes) -> Self:
        """Reads one or more PEM public keys, whatever text is around them."""
        text = data.decode(encoding_of(data), errors="replace")
        labels = _PEM_BEGIN.findall(text)
        if any("PRIVATE" in label for label in labels):
            cause = "The key file holds a private key. Checking needs only the public key."
            raise MelraError("public_key_is_private", cause, f"Keep that file secret. {_GET_THE_KEY}")
        if other := next((label for label in labels if label != "PUBLIC KEY"), None):
            cause = f"The key file holds a PEM block of type {other}, not an Ed25519 public key."
            raise MelraError("public_key_unsupported", cause, _GET_THE_KEY)
        bodies = _PEM_PUBLIC_KEY.findall(text)
        if not bodies or len(bodies) != len(labels):
            cause = "The key file has no PEM public key, or one that is cut short."
            raise MelraError("public_key_invalid", cause, _GET_THE_KEY)
        retirements = [Retirement(key_id, int(at), chain) for key_id, at, chain in _RETIREMENT.findall(text)]
        return cls(map(_load_public_key, bodies), retirements)

    @property
    def key_ids(self) -> list[str]:
        return sorted(self._keys)

    @property
    def pem(self) -> str:
        """Retired keys come last, since most tools read only the first block."""
        return "".join(map(self.pem_of, sorted(self.key_ids, key=self.retired.__contains__)))

    def pem_of(self, key_id: str) -> str:
        return (self.retired[key_id].line if key_id in self.retired else "") + _pem_of(self._keys[key_id])

    def signer_of(self, data: bytes, signature: bytes) -> str | None:
        for key_id, key in self._keys.items():
            with suppress(InvalidSignature):
                key.verify(signature, data)
                return key_id
        return None

    def check(self, document: JsonObject, subject: str = "The document") -> None:
        """Raises unless one of these keys signed the document. An error's cause starts with `subject`."""
        self.check_and_encode(document, subject)

    def check_and_encode(self, document: JsonObject, subject: str, encoded: bytes | None = None) -> bytes:
        """As `check`, and returns the document's canonical form. Pass that as `encoded` if it is at hand."""
        if not isinstance(document, dict) or "signature" not in document:
            raise MelraError("signature_missing", f"{subject} has no signature.", DISTRUST)
        signature = document["signature"]
        if not _is_well_formed(signature):
            cause = f"{subject} has a signature that is not exactly an Ed25519 algorithm, keyId and value."
            raise MelraError("signature_malformed", cause, DISTRUST)
        key = self._keys.get(signature["keyId"])
        if key is None:
            raise MelraError(
                "signature_key_unknown",
                f"{subject} names the key {signature['keyId']}, which is not among the trusted keys "
                f"({', '.join(self.key_ids)}).",
                "If another host or a newer key signed it, pass that host's `melra key` with --key.",
            )
        member = _WELL_FORMED_MEMBER.format_map(signature).encode()
        try:
            # If it is there only once, it is the document's own and not a nested copy.
            if encoded and len(parts := encoded[1:-1].split(member)) == 2:
                before, after = parts[0].removesuffix(b","), parts[1].removeprefix(b",")
            else:
                before, after = _around_signature(document)
            key.verify(base64.b64decode(signature["value"]), _object(before, after))
        except (InvalidSignature, ValueError, TypeError, RecursionError):
            # What has no canonical form cannot have been signed.
            cause = f"{subject} does not match its signature: it was changed after it was signed."
            raise MelraError("signature_invalid", cause, DISTRUST) from None
        if retirement := self.retired.get(signature["keyId"]):
            retirement.check(document, subject)
        return _object(before, member, after)


def _is_well_formed(signature: Any) -> bool:
    return (
        isinstance(signature, dict)
        and signature.keys() == _SIGNATURE_FIELDS.keys()
        and all(
            isinstance(value, str) and _SIGNATURE_FIELDS[name].fullmatch(value)
            for name, value in signature.items()
        )
    )


def _load_public_key(body: str) -> Ed25519PublicKey:
    try:
        key = load_der_public_key(base64.b64decode("".join(body.split()), validate=True))
    except UnsupportedAlgorithm:
        key = None
    except ValueError:
        cause = "A public key in the key file is damaged."
        raise MelraError("public_key_invalid", cause, _GET_THE_KEY) from None
    if not isinstance(key, Ed25519PublicKey):
        cause = "A public key in the key file is not an Ed25519 key."
        raise MelraError("public_key_unsupported", cause, _GET_THE_KEY)
    return key
