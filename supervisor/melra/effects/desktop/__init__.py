"""The `computer` effects: a desktop on X11, private unless the operator names a real one."""
