"""The signals on which a command ends in good order."""

import signal


def ending_signals(*others: signal.Signals) -> list[signal.Signals]:
    """SIGTERM and the others. One that is ignored, as by `nohup` or in a shell's background job, stays so."""
    return [signal.SIGTERM, *(each for each in others if signal.getsignal(each) != signal.SIG_IGN)]
