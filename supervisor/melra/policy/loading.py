"""Read a policy file."""

from pathlib import Path

from melra.contract.documents import read_document
from melra.contract.errors import MelraError
from melra.contract.validation import validate
from melra.policy.model import Policy


def load_policy(path: Path) -> Policy:
    document = read_document(path, what="policy")
    try:
        return validate(Policy, document, code="policy_invalid")
    except MelraError as error:
        raise MelraError(error.code, f"{path}: {error.cause}", error.fix) from None
