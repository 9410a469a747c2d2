"""The hash chain: its entries and its signed head. docs/receipts.md is the specification."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any, Final, Self

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.receipts.reading import MAX_BYTES, MAX_DEPTH, nests_deeper_than, parse_object
from melra.receipts.signing import DISTRUST, Signer, TrustedKeys

HEAD_TYPE: Final = "head"
CHECKPOINT_TYPE: Final = "checkpoint"
ROTATION_TYPE: Final = "rotation"
HEAD_SCHEMA_VERSION: Final = "1.0.0"
NO_DIGEST: Final = "0" * 64

# A task's export holds its entries two levels down.
_MAX_ENTRY_DEPTH: Final = MAX_DEPTH - 2
_DIGEST: Final = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Head:
    """Where a chain ends: the sequence and digest of its last entry."""

    chain_id: str
    sequence: int
    digest: str

    @classmethod
    def start(cls, chain_id: str) -> Self:
        return cls(chain_id, 0, NO_DIGEST)

    def advance(self, line: bytes) -> "Head":
        return Head(self.chain_id, self.sequence + 1, hashlib.sha256(line).hexdigest())

    def to_document(self) -> JsonObject:
        return {
            "type": HEAD_TYPE,
            "schemaVersion": HEAD_SCHEMA_VERSION,
            "chain": {"id": self.chain_id, "sequence": self.sequence, "digest": self.digest},
        }


@dataclass(frozen=True, slots=True)
class Appended:
    """Store `line` and `signed_head` in one transaction."""

    entry: JsonObject
    line: str
    head: Head
    signed_head: str


def append(head: Head, body: JsonObject, signer: Signer) -> Appended:
    """Refuses whatever a checker would, since one bad entry would spoil the chain for good."""
    if not _is_body(body) or "chain" in body or "signature" in body:
        raise _unrecordable("it needs `type`, `workspace` and `owner`, and no `chain` or `signature`")
    link = {"id": head.chain_id, "sequence": head.sequence + 1, "previous": head.digest}
    try:
        entry, line = signer.sign_and_encode(body | {"chain": link})
    except (ValueError, TypeError, RecursionError) as error:
        raise _unrecordable(f"it has no canonical JSON form ({error})") from None
    if len(line) > MAX_BYTES or nests_deeper_than(_MAX_ENTRY_DEPTH, entry, line):
        raise _unrecordable(f"it is over {MAX_BYTES} bytes long or {_MAX_ENTRY_DEPTH} levels deep")
    new_head = head.advance(line)
    return Appended(entry, line.decode(), new_head, sign_head(new_head, signer))


def sign_head(head: Head, signer: Signer) -> str:
    return signer.sign_and_encode(head.to_document())[1].decode()


def read_head(text: str, trusted: TrustedKeys) -> Head:
    """A store's head. A rotation signs it anew, so one by a retired key is forged or rolled back."""
    subject = "The chain's head"
    document = parse_object(text, subject)
    head = check_head(document, trusted, subject)
    if retirement := trusted.retired.get(document["signature"]["keyId"]):
        raise retirement.refusal(subject)
    return head


def check_head(document: JsonObject, trusted: TrustedKeys, subject: str) -> Head:
    trusted.check(document, subject)
    chain = document.get("chain")
    if document.get("type") != HEAD_TYPE:
        raise MelraError("head_invalid", f"{subject} is signed, but is not a head.", DISTRUST)
    if not str(document.get("schemaVersion")).startswith("1."):
        cause = f"{subject} has a schemaVersion that this release does not know."
        raise MelraError("head_invalid", cause, "Check it with a newer release of MELRA.")
    if not isinstance(chain, dict) or not _is_position(chain, "digest", first_sequence=0):
        raise MelraError("head_invalid", f"{subject} has no valid chain id, sequence and digest.", DISTRUST)
    return Head(chain["id"], chain["sequence"], chain["digest"])


def head_before(entry: JsonObject, subject: str) -> Head:
    """The head that an entry says it was appended to."""
    chain = entry.get("chain")
    if not (
        _is_body(entry) and isinstance(chain, dict) and _is_position(chain, "previous", first_sequence=1)
    ):
        cause = f"{subject} is not a chain entry: it needs a valid `type`, `workspace`, `owner` and `chain`."
        raise MelraError("entry_invalid", cause, DISTRUST)
    return Head(chain["id"], chain["sequence"] - 1, chain["previous"])


def _is_body(body: JsonObject) -> bool:
    has_fields = all(isinstance(body.get(name), str) for name in ("type", "workspace", "owner"))
    return has_fields and body["type"] not in ("", HEAD_TYPE)


def _is_position(chain: dict[str, Any], digest_field: str, *, first_sequence: int) -> bool:
    sequence, digest = chain.get("sequence"), chain.get(digest_field)
    return (
        isinstance(chain.get("id"), str)
        and type(sequence) is int
        and sequence >= first_sequence
        and isinstance(digest, str)
        and _DIGEST.fullmatch(digest) is not None
    )


def _unrecordable(reason: str) -> MelraError:
    cause = f"Nothing was added to the chain, because the entry is not valid: {reason}."
    return MelraError("entry_invalid", cause, "This is a fault in MELRA; please report it.")
