"""`melra gate sign`"""

import json
from pathlib import Path

from melra.cli.gating import common
from melra.contract.documents import read_document
from melra.contract.errors import MelraError
from melra.gate.envelope import Envelope
from melra.gate.saving import save


def sign(
    attestation: Path, /, *, key: Path | None = None, head: str | None = None, base: str | None = None
) -> None:
    """Sign an attestation in place. This needs no checkout and no home, and runs nothing.

    Parameters
    ----------
    attestation
        From `melra gate run --unsigned`, by a way that the change could not write to.
    key
        An Ed25519 private key in PEM. By default, MELRA_GATE_KEY holds it.
    head
        Refuse unless it is for the commit with this full id.
    base
        The same, for its base.
    """
    if (signer := common.private_key(key)) is None:
        fix = "Pass --key, or set MELRA_GATE_KEY. `openssl genpkey -algorithm ed25519` makes one."
        raise MelraError("private_key_required", "There is no key to sign with.", fix)
    if attestation.is_symlink() or (attestation.exists() and not attestation.is_file()):
        cause = f"{attestation} is not a regular file, and signing would replace it with one."
        raise MelraError("attestation_unreadable", cause, "Give the file itself.")
    envelope = Envelope.from_json(read_document(attestation, what="attestation"))
    claims = envelope.claims
    for name, expected, found in (("head", head, claims.head), ("base", base, claims.base)):
        if expected is not None and expected.strip().lower() != found:
            cause = f"The attestation's {name} is {found}, not {expected[:64]!r}, so it was not signed."
            raise MelraError(
                f"attestation_{name}_mismatch", cause, "Give the commit's full id, or the right file."
            )
    save(attestation, json.dumps(envelope.signed_by(signer).to_json(), indent=2).encode() + b"\n")
    common.print_json({"keyId": signer.key_id, "result": claims.result, "tree": claims.tree.id})
