"""MELRA, a sandboxed supervisor for AI agents.

The public interface is the `melra` command and its MCP tools. Every subpackage is internal.
"""

__version__ = "0.1.0"
