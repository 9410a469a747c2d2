import subprocess
import sys

import pytest

SCRIPT = """
import gc, weakref
from melra.cli import shell

class Session:
    def __init__(self):
        self.itself = self

gc.collect()
shell.settle_memory()
{then}
gc.collect()
session = Session()
gc.collect(1)
ended = weakref.ref(session)
del session
for _ in range(300_000):
    Session()
print(ended() is None)
"""


@pytest.mark.parametrize(("then", "is_freed"), [("", True), ("gc.set_threshold(50_000, 10, 10)", False)])
def test_what_lived_long_is_freed_soon_after_its_end(then, is_freed):
    ran = subprocess.run([sys.executable, "-c", SCRIPT.format(then=then)], capture_output=True, text=True)
    assert ran.stdout == f"{is_freed}\n", ran.stderr
