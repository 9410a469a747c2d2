"""The DSSE envelope around a gate's Statement, and the claims in that which are checked."""

import base64
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field

from melra.contract.canonical import JsonObject, canonical
from melra.contract.documents import parse_json
from melra.contract.errors import MelraError
from melra.contract.validation import M, validate
from melra.contract.wire import Sha256, Wire
from melra.receipts.signing import Signer, TrustedKeys

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:melra:gate:v1"
NO_CHECK_RAN = "No check ran, since no changed path selects one."
_INVALID = "attestation_invalid"
_GET_ONE = "Give the attestation.json that `melra gate run` wrote."
_ObjectId = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class _Open(Wire):
    """A later release may add fields, and so may another tool that signs."""

    model_config = ConfigDict(extra="ignore")


class _Signature(_Open):
    sig: str


class _Envelope(_Open):
    payload_type: Literal["application/vnd.in-toto+json"]
    payload: str
    signatures: Annotated[list[_Signature], Field(max_length=100)]


class _Tree(_Open):
    id: _ObjectId
    kind: Literal["head", "merge"]


class _GateFile(_Open):
    sha256: Sha256


class _Changes(_Open):
    protected: list[str]
    protected_allowed: str | None = None
    tests: list[str]


class _Reason(_Open):
    message: str


class _Check(_Open):
    status: str


class Claims(_Open):
    result: str
    reasons: list[_Reason]
    tree: _Tree
    head: _ObjectId
    base: _ObjectId
    compared_with: _ObjectId
    gate_file: _GateFile
    changes: _Changes
    checks: list[_Check]


class _Subject(_Open):
    digest: dict[str, str]


class _Statement(_Open):
    type: Annotated[Literal["https://in-toto.io/Statement/v1"], Field(alias="_type")]
    subject: Annotated[list[_Subject], Field(min_length=1, max_length=1)]
    predicate_type: Literal["urn:melra:gate:v1"]
    predicate: Claims


class Envelope(NamedTuple):
    payload: bytes
    # As they are in the envelope.
    signatures: tuple[JsonObject, ...] = ()

    @classmethod
    def around(cls, statement: JsonObject) -> Self:
        return cls(canonical(statement))

    @classmethod
    def from_json(cls, document: JsonObject) -> Self:
        return cls(_decoded(_validated(_Envelope, document).payload), tuple(document["signatures"]))

    def to_json(self) -> JsonObject:
        payload = base64.b64encode(self.payload).decode()
        return {"payloadType": PAYLOAD_TYPE, "payload": payload, "signatures": list(self.signatures)}

    @property
    def claims(self) -> Claims:
        """Whether or not anyone has signed them."""
        try:
            # Plain JSON only: whoever else reads what was signed must find the same in it.
            document = parse_json(self.payload.decode())
        except ValueError:
            raise MelraError(_INVALID, "The attestation's payload is not plain JSON.", _GET_ONE) from None
        statement = _validated(_Statement, document)
        if statement.subject[0].digest.get("gitTree") != statement.predicate.tree.id:
            raise MelraError(
                _INVALID, "Its subject is not the tree that it speaks of.", "Run the gate again."
            )
        return statement.predicate

    @property
    def _signed_bytes(self) -> bytes:
        """DSSE's pre-authentication encoding. No receipt starts so, so neither passes for the other."""
        return b"DSSEv1 %d %b %d %b" % (
            len(PAYLOAD_TYPE),
            PAYLOAD_TYPE.encode(),
            len(self.payload),
            self.payload,
        )

    def signed_by(self, signer: Signer) -> Self:
        own = {
            "keyid": signer.key_id,
            "sig": base64.b64encode(signer.sign_bytes(self._signed_bytes)).decode(),
        }
        others = (each for each in self.signatures if each.get("keyid") != signer.key_id)
        return self._replace(signatures=(*others, own))

    def signer_among(self, trusted: TrustedKeys) -> str:
        """The id of the key that signed it. The id in the envelope is only a hint, so every key is tried."""
        if not self.signatures:
            raise MelraError(
                "signature_missing", "The attestation is not signed.", "Sign it: `melra gate sign`."
            )
        found = {trusted.signer_of(self._signed_bytes, _decoded(each["sig"])) for each in self.signatures}
        if current := sorted(each for each in found if each and each not in trusted.retired):
            return current[0]
        if any(found):
            # It has no place in a chain, so nothing shows that it was signed before that.
            raise MelraError(
                "signature_key_retired", "The key that signed it has been retired.", "Run the gate again."
            )
        if any(each.get("keyid") in trusted.key_ids for each in self.signatures):
            cause = "The attestation does not match its signature: it was changed after it was signed."
            raise MelraError("signature_invalid", cause, "Run the gate again.")
        raise MelraError(
            "signature_key_unknown",
            f"None of the trusted keys ({', '.join(trusted.key_ids)}) signed the attestation.",
            "Get one from the gate that you trust, or pass that gate's public key.",
        )


def _validated(model: type[M], document: object) -> M:
    try:
        return validate(model, document, code=_INVALID)
    except MelraError as error:
        raise MelraError(_INVALID, f"That is not a gate's attestation. {error.cause}", _GET_ONE) from None


def _decoded(text: str) -> bytes:
    """DSSE allows either alphabet."""
    try:
        return base64.b64decode(
            text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4), validate=True
        )
    except ValueError:
        raise MelraError(_INVALID, "A part of the attestation is not base64.", _GET_ONE) from None
