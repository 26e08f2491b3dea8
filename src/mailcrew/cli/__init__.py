"""The commands, and the only place where parts are wired together."""
