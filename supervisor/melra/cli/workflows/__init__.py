"""The commands of `melra workflow`."""
