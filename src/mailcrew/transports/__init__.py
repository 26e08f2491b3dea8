"""How mail travels: folder, git, A2A, NATS."""
