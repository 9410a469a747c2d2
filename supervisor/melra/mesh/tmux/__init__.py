"""The mesh on tmux."""
