"""The one lifecycle: plan, approve, execute, verify, recover."""
