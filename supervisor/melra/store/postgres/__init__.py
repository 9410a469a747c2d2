"""PostgreSQL as the store of a fleet. docs/fleet.md says what it promises."""
