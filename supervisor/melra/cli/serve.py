"""`melra serve`"""


def serve() -> None:
    """Serve MCP on stdin and stdout. MELRA_HARNESS_TOOLS=1 adds the short file and command tools."""
    import trio

    trio.run(_serve)


async def _serve() -> None:
    import gc
    import logging
    import signal

    import trio

    from melra.cli import opening
    from melra.kernel.caller import Caller
    from melra.kernel.settings import is_on
    from melra.kernel.startup import open_kernel

    logging.basicConfig(format="melra: %(message)s")
    settings = opening.settings()
    harness_tools = is_on(settings.environment, "MELRA_HARNESS_TOOLS")
    async with open_kernel(settings, warm=True) as kernel:
        # The SDK takes a second to import, in which the pool's sandboxes start.
        from melra.serve.server import build_server
        from melra.serve.stdio import serve_stdio

        server = build_server(kernel, Caller.local(), harness_tools=harness_tools)
        # All that is loaded by now stays, and need not be walked again by each collection.
        gc.freeze()
        async with trio.open_nursery() as nursery:

            async def until_a_signal() -> None:
                with trio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP) as signals:
                    await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(until_a_signal)
            await serve_stdio(server)
            nursery.cancel_scope.cancel()
