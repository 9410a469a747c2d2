"""File effects."""
