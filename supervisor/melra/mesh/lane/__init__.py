"""The process in an agent's pane: a jail, its supervisor, and the listener for its hooks."""
