import signal
from signal import SIGHUP, SIGINT, SIGTERM

import pytest

from melra.cli.signals import ending_signals


@pytest.mark.parametrize(
    ("ignored", "heeded"),
    [(SIGHUP, [SIGTERM, SIGINT]), (SIGINT, [SIGTERM, SIGHUP]), (SIGTERM, [SIGTERM, SIGINT, SIGHUP])],
)
def test_a_signal_that_is_ignored_stays_so_unless_it_is_sigterm(ignored, heeded):
    before = signal.signal(ignored, signal.SIG_IGN)
    try:
        assert ending_signals(SIGINT, SIGHUP) == heeded
    finally:
        signal.signal(ignored, before)
