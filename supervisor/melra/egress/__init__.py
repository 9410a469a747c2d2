"""An effect's way out: its proxy, and the operator's network settings."""
