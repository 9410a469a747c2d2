"""Redaction, signing, the hash chain and offline checking."""
