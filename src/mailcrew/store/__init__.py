"""Runs and work items on disk."""
