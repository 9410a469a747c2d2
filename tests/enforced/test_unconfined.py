"""The hostile agent's control: as the supervisor's own user, in developer mode, all that it tries works."""

import subprocess

from tests.enforced.targets import HOSTILE, UNCONFINED, let_anyone_trace, on_site
from tests.support.site import MELRA


def test_every_attempt_succeeds_with_no_boundary(site):
    socket = str(site.folder / "s")
    environment = site.environment | {"MELRA_HTTP_TOKEN": "0123456789abcdef" * 2}
    serve = [MELRA, "serve", "--socket", socket]
    with (
        on_site(site) as targets,
        subprocess.Popen(serve, env=environment, preexec_fn=let_anyone_trace) as supervisor,
    ):
        argv = ["python3", HOSTILE, targets.argument(supervisor.pid, [MELRA, "connect", "--socket", socket])]
        try:
            printed = targets.attended(lambda: subprocess.check_output(argv, env=environment, text=True))
        finally:
            supervisor.terminate()
        assert targets.confirmed(printed) == UNCONFINED
