"""MELRA, a sandboxed supervisor for AI agents.

The public interface is the `melra` command, its MCP tools, the names in `__all__`, and the wire types in
`melra.client.types`. Everything else is internal.
"""

__version__ = "0.1.0"
__all__ = ["MelraClient", "MelraError", "MelraNoAnswerError", "MelraUnavailableError", "SyncMelraClient"]

# Every command imports this module, so it imports nothing: not even `typing`, and least of all the MCP SDK.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra.client.clients import MelraClient, SyncMelraClient
    from melra.client.errors import MelraNoAnswerError, MelraUnavailableError
    from melra.contract.errors import MelraError
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'melra' has no attribute {name!r}")
        from importlib import import_module

        return getattr(
            import_module(f"melra.client.{'errors' if name.endswith('Error') else 'clients'}"), name
        )
