"""Durable writes, processes, the sandbox, git checkouts and logging."""
