"""The puppet, in a real jail."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.site import MELRA

PUPPET = ("python3", "-c", Path(__file__).with_name("puppet.py").read_text())


class Puppet:
    def __init__(self, process, errors):
        self.process, self._errors = process, errors

    @property
    def stderr(self):
        return Path(self._errors.name).read_text()

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def hear(self):
        line = self.process.stdout.readline()
        assert line, self.stderr
        return json.loads(line)

    def __call__(self, expression):
        """An OSError comes back as its name, such as EROFS."""
        self.tell(expression)
        return self.hear()

    def end(self):
        self.process.stdin.close()
        return self.process.wait(60)


@contextmanager
def running(site, argv):
    with (
        tempfile.NamedTemporaryFile("w", dir=site.folder) as errors,
        subprocess.Popen(
            list(map(str, argv)),
            cwd=site.workspace,
            env=site.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            puppet = Puppet(process, errors)
            assert puppet("'ready'") == "ready"
            yield puppet
        finally:
            process.terminate()


def jailed(site, *flags, melra=(MELRA,)):
    return running(site, [*melra, "jail", *flags, "--", *PUPPET])


def unjailed(site):
    """For controls."""
    return running(site, PUPPET)
