"""Publishes the wire types: as JSON Schema, and from that as the SDKs' types. Run `scripts/generate`."""
