"""`python -P -X utf8 -m melra.mesh.lane LEASE_ID`. Only the mesh runs it."""

import gc
import os
import signal
import sys

_STOPPING = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)
_ALLOCATIONS_PER_COLLECTION = 50_000


def main() -> int:
    # Held back until the lane can record that one came.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    # A plugin would be a stranger's code that sees every request.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    # Imports make many objects and little garbage.
    gc.disable()

    from contextlib import suppress

    import trio

    from melra.contract.errors import MelraError
    from melra.contract.visible import visible
    from melra.serve.sdk import load_sdk

    load_sdk()
    from melra.mesh.lane.life import live

    gc.freeze()
    # With Python's ratios, the garbage of older generations would lie for hours.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 0, 0)
    gc.enable()
    try:
        if len(sys.argv) != 2:
            raise MelraError("usage", "A lane takes one lease id.", "Start agents through the mesh.")
        return trio.run(live, sys.argv[1], os.environ, _STOPPING)
    except MelraError as error:
        # The terminal may have gone.
        with suppress(OSError):
            os.write(2, visible(f"melra: {error}", keep="").encode() + b"\n")
        return 1


if __name__ == "__main__":
    sys.exit(main())
