"""Code that runs inside sandboxes. It imports the standard library and nothing else."""
