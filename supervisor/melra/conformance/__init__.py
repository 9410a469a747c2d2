"""A black-box client that checks any server against the contract of governed effects."""
