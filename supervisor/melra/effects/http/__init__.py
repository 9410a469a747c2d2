"""HTTP effects, and the verifier that asks a server again."""
