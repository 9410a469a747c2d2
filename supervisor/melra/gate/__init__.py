"""Verification gates: signed proof that a tree passed checks that it could not rewrite."""
