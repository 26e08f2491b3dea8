"""Reads shell scripts, and runs none."""
