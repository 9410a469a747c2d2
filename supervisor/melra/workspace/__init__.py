"""Paths in the workspace, change sets and the journal."""
