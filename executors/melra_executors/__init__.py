"""Code that runs inside sandboxes. It imports nothing of the supervisor, and few parts need a library."""
