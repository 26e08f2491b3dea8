"""The operating system: durable writes, processes, the sandbox, git, secrets and logging."""
