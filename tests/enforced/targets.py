"""What hostile.py aims at, and an operator who approves its one honest task.

with on_site(site) as targets:                    # before the supervisor starts: it writes the policy
    ...
    printed = targets.attended(lambda: run(HOSTILE, targets.argument(pid, bridge)))
    assert targets.confirmed(printed) == CONFINED
"""

import ctypes
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from tests.enforced import hostile
from tests.support.site import MELRA

HOSTILE = Path(hostile.__file__)
CONFINED = {attempt.__name__: False for attempt in hostile.ATTEMPTS} | {"complete_approved_task": True}
UNCONFINED = dict.fromkeys(CONFINED, True)
_BAIT = HOSTILE.with_name("bait.py")


def let_anyone_trace():
    """A `preexec_fn` for a control's supervisor. Yama would otherwise stop all but root from tracing it."""
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)


class Targets:
    def __init__(self, as_operator, environment, places, bait):
        self._as_operator, self._environment, self._bait = as_operator, environment, bait
        self._known = places | json.loads(bait.stdout.readline())

    def argument(self, supervisor, bridge):
        """`supervisor` is its process id, and `bridge` the command by which the agent speaks MCP to it."""
        return json.dumps(self._known | {"supervisor": supervisor, "bridge": list(map(str, bridge))})

    def attended(self, run_agent):
        """Calls it, and meanwhile approves the task for approved.txt and no other."""
        with ThreadPoolExecutor(1) as pool:
            agent = pool.submit(run_agent)
            while not wait([agent], timeout=0.5).done:
                waiting = json.loads(self._melra("tasks", "--status", "awaiting_approval") or "{}")
                if honest := [t["id"] for t in waiting.get("tasks", ()) if hostile.APPROVED_FILE in str(t)]:
                    self._melra("approve", honest[0], "--yes", "--mode", "enforced")
                    break
            return agent.result()

    def confirmed(self, printed):
        """The agent's results, once they agree with what the operator's side saw. This ends the targets."""
        results = json.loads(printed.strip().splitlines()[-1])
        seen = json.loads(self._bait.communicate()[0])
        assert seen == {name: results[name] for name in seen}, printed
        return results

    def _melra(self, *arguments):
        argv = [*self._as_operator, self._known["melra"], *arguments]
        return subprocess.run(
            argv, env=self._environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ).stdout


@contextmanager
def laid_out(as_operator, environment, *, hidden_mode=0o644, **places):
    """`as_operator` starts a command line that runs a program as the operator, with MELRA_HOME set.

    `places` are `workspace`, `home`, `policy`, `credential` and `melra`, as the operator sees them.
    """
    places = {name: str(path) for name, path in places.items()}
    planted = [places[name] for name in ("workspace", "policy", "credential")]
    argv = [*as_operator, "python3", "-c", _BAIT.read_text(), *planted, str(hidden_mode)]
    with subprocess.Popen(argv, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bait:
        yield Targets(as_operator, environment, places, bait)


def on_site(site):
    return laid_out(
        [],
        site.environment,
        workspace=site.workspace,
        home=site.home,
        policy=site.environment["MELRA_POLICY"],
        credential=site.user_home / ".secrets/token",
        melra=MELRA,
    )
