"""Check one entry of the chain as it is shown: its signature, whose it is, and its link to what follows."""

from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.receipts.chain import head_before, read_head
from melra.receipts.signing import DISTRUST, TrustedKeys
from melra.store.store import Records


def checked(records: Records, trusted: TrustedKeys, task: Task, entry: JsonObject) -> JsonObject:
    """It does not vouch for the rest of the chain. `melra verify` does."""
    try:
        trusted.check(entry, "The record")
        _require_of(task, entry)
        _require_link(records, trusted, entry)
    except MelraError as error:
        return fault(error)
    return {"valid": True, "keyId": entry["signature"]["keyId"], "sequence": entry["chain"]["sequence"]}


def missing() -> JsonObject:
    return fault(MelraError("entry_missing", "The task has ended, but the chain lacks its record.", DISTRUST))


def _require_of(task: Task, entry: JsonObject) -> None:
    """A task's row is not signed, so the page must not put a good signature beside an altered one."""
    names = ("taskId", "workspace", "owner", "capability")
    agrees = tuple(map(entry.get, names)) == (task.id, task.workspace, task.owner, task.capability)
    status = entry.get("status", "policy_blocked" if entry.get("type") == "denial" else None)
    if not agrees or status != task.status.value or entry.get("target") != task.target:
        raise MelraError("entry_mismatch", "The stored task is not what its signed record says.", DISTRUST)


def _require_link(records: Records, trusted: TrustedKeys, entry: JsonObject) -> None:
    here = head_before(entry, "The record").advance(canonical(entry))
    if following := records.chain.at(here.chain_id, here.sequence + 1):
        trusted.check(following, "The entry after it")
        vouched = head_before(following, "The entry after it")
    else:
        signed = records.chain.signed_head(here.chain_id)
        vouched = read_head(signed, trusted) if signed else here.start(here.chain_id)
    if vouched != here:
        raise MelraError("chain_link_broken", "What follows it in the chain does not link to it.", DISTRUST)


def fault(error: MelraError) -> JsonObject:
    return {"valid": False, "error": error.code, "detail": error.advice}
