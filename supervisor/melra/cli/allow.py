"""`melra policy allow`"""

import json
import os

from melra.cli import opening, shell
from melra.kernel.settings import allowed_hosts_path, load_allowed_hosts
from melra.policy.hosts import destinations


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
    named, present = set(map(str, destinations(hosts))), set(load_allowed_hosts(path))
    allowed = sorted(present - named if remove else present | named)
    if set(allowed) != present:
        for folder in reversed(path.parents[:3]):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_text(json.dumps({"allowedDomains": allowed}, indent=2) + "\n")
        draft.replace(path)
    if shell.for_a_person():
        print("\n".join(allowed) or "None.")
    else:
        shell.print_json({"allowedDomains": allowed})
