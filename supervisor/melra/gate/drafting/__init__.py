"""Look at a project, and draft its first gate file."""
