"""MCP clients: where each keeps its configuration, and how MELRA gets into it and out again."""
