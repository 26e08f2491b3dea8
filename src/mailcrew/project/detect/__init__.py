"""Proposes set-up and test commands from a project's files."""
