"""The Python SDK. What `melra` exports is public, and so is `melra.client.types`. The rest is not."""
