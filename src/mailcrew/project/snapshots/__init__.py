"""Snapshots of a project folder, and the copies that keep its work from being destroyed."""
