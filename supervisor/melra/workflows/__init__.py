"""Durable workflows: graphs of ordinary tasks, whose state outlives any process."""
