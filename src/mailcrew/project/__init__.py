"""The project's repository: its checkouts, and the built-in git steps."""
