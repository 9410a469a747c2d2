"""Effects in a browser that is kept for each client."""
