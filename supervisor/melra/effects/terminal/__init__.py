"""Terminal effects."""
