"""The policy file, and decisions as functions from values to values."""
