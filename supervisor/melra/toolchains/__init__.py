"""What a command gets of the host besides the system: toolchains, their settings and their caches."""
