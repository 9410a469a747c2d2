"""The commands of `melra gate`."""
