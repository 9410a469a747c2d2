"""Runs an agent with MELRA as its only way to act."""
