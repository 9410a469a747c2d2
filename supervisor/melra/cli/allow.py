"""`melra policy allow`"""

import fcntl
import json
from pathlib import Path

from pydantic import ValidationError

from melra.cli import opening, shell
from melra.contract.errors import MelraError
from melra.kernel.settings import allowed_hosts_path, load_allowed_hosts
from melra.policy.hosts import destinations, surely_private
from melra.policy.model import Policy
from melra.store.home import make_workspace_folder
from melra.store.saving import save_whole


def allow(*hosts: str, remove: bool = False) -> None:
    """Add hosts to `allowedDomains` for this workspace alone, and print all that have been added.

    Parameters
    ----------
    hosts
        Names such as example.com, which cover their subdomains, or groups such as @pypi.
    remove
        Take them out again.
    """
    settings = opening.settings()
    path = allowed_hosts_path(settings.home, settings.workspace)
    named = set(map(str, destinations(hosts)))
    allowed = _change(path, named, remove=remove) if named else load_allowed_hosts(path)
    policy = settings.policy
    closed = surely_private(sorted(named), policy.allowed_addresses, loopback=policy.allow_localhost)
    if closed and not remove:
        shell.tell(f"melra: warning: this is not enough: {closed.advice}")
    if shell.for_a_person():
        print("\n".join(allowed) or "None.")
    else:
        shell.print_json({"allowedDomains": allowed})


def _change(path: Path, named: set[str], *, remove: bool) -> list[str]:
    make_workspace_folder(path.parent)
    with path.with_suffix(".lock").open("w") as lock:
        # Or an addition at the same moment could bring back a host that was just removed.
        fcntl.flock(lock, fcntl.LOCK_EX)
        present = set(load_allowed_hosts(path))
        if remove and named.isdisjoint(present):
            raise MelraError(
                "host_not_added",
                f"{min(named)} was not added for this workspace.",
                "If the policy's own `allowedDomains` covers it, take it out there.",
            )
        allowed = sorted(present - named if remove else present | named)
        document = {"allowedDomains": allowed}
        try:
            # A file that does not load would stop every command, this one included.
            Policy.model_validate(document)
        except ValidationError:
            raise MelraError(
                "too_many_hosts", f"A policy cannot list {len(allowed)} hosts.", "Name a parent domain."
            ) from None
        save_whole(path, json.dumps(document, indent=2).encode() + b"\n")
    return allowed
