"""Copilot and ACP agents as coders: they run the tool loop, and we enforce permissions and limits."""
