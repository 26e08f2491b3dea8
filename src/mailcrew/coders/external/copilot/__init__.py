"""GitHub Copilot, through its SDK and its CLI."""
