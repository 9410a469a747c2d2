"""Verification gates: signed proof that a tree passed checks that it could not rewrite."""

KEY_VARIABLE = "MELRA_GATE_KEY"
