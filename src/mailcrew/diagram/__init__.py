"""Workflows and manifests as pictures."""
