"""The console: a read-only page, and the routes that are its own."""
